"""benchdnn's notation for problems, such as `mb1ic64ih56oc64kh3ph1n"res2a"` and `8x16:16x32`."""

import re
from collections.abc import Mapping

from attrs import evolve, frozen

from pdlib.cli.source import Word
from pdlib.desc.checks import Shape, integer
from pdlib.desc.kinds.variadic import MAX_SOURCES
from pdlib.errors import ShapeError

_WINDOW = [field + axis for field in "ioksdp" for axis in "dhw"]
ENTRIES = {
    "ip": ["mb", "ic", "oc", "id", "ih", "iw"],
    "conv": ["g", "mb", "ic", "oc", *_WINDOW],
    "deconv": ["g", "mb", "ic", "oc", *_WINDOW],
    "pool": ["mb", "ic", *_WINDOW],
    "lrn": ["mb", "ic", "id", "ih", "iw", "ls", "alpha", "beta", "k"],
    "bnorm": ["mb", "ic", "id", "ih", "iw", "eps"],
    "gnorm": ["g", "mb", "ic", "id", "ih", "iw", "eps"],
    "resampling": ["mb", "ic", "id", "ih", "iw", "od", "oh", "ow"],
    "rnn": ["l", "t", "mb", "sic", "slc", "dhc", "dic"],
}
# The other drivers take shapes: the fewest, the most, and how they are written.
_SHAPES = {
    "matmul": (2, 3, "src:weights or src:weights:dst, such as 8x16:16x32"),
    "binary": (2, 3, "src_0:src_1, such as 8x16:1x16"),
    "prelu": (2, 2, "src:weights, such as 8x16:1x16"),
    "reduction": (2, 2, "src:dst, such as 8x16:8x1"),
    "concat": (1, MAX_SOURCES, "the shape of each source, such as 8x16:8x4"),
}
_ONE_SHAPE = (1, 1, "one shape, such as 8x16")
_REALS = ("alpha", "beta", "k", "eps")
_MAY_BE_ZERO = ("mb", "dd", "dh", "dw", "pd", "ph", "pw")
_AXIS_DEFAULTS = {"s": 1, "d": 0, "p": 0}

_LETTERS = re.compile(r"[a-zA-Z]+|.", re.DOTALL)
_INTEGER = re.compile(r"-?[0-9]{1,20}")
_REAL = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_END = re.compile(r'_*(?:n"?(?P<name>.*?)"?|(?P<quoted>".*"))?', re.DOTALL)


@frozen
class Problem:
    """The entries that were written. A driver without entries has `shapes` instead."""

    driver: str
    word: Word
    name: str
    sizes: Mapping[str, int]
    reals: Mapping[str, float]
    shapes: tuple[Shape, ...] = ()

    def required(self, entry: str) -> int:
        """A size that has no default."""
        if entry not in self.sizes:
            raise ShapeError(f"expected the entry {entry}, which has no default")
        return self.sizes[entry]

    def with_size(self, entry: str, size: int) -> "Problem":
        """This problem with another value for `entry`. The `mb` of a lone shape is its first axis."""
        shapes = ((size, *self.shapes[0][1:]),) if len(self.shapes) == 1 else self.shapes
        return evolve(self, sizes={**self.sizes, entry: size}, shapes=shapes)

    def check_ranges(self) -> None:
        """Refuse a size that can be written but not described."""
        for entry, size in self.sizes.items():
            integer(entry, size, 0 if entry in _MAY_BE_ZERO else 1)

    @property
    def axes(self) -> str:
        """For each spatial axis, the letter of its entries. Depth alone makes a cube, and height alone a square."""
        written = "".join(axis for axis in "dhw" if self._has_axis(axis))
        if written in ("dh", "dw"):
            raise ShapeError("expected depth alone, or with both height and width")
        return {"d": "ddd", "h": "hh"}.get(written, written)

    def _has_axis(self, axis: str) -> bool:
        fields = "ioksp" if self.driver == "pool" else "ioksdp"  # benchdnn's pool driver overlooks a lone dilation
        defaults = {field + axis: _AXIS_DEFAULTS.get(field) for field in fields}
        return any(self.sizes.get(entry, default) != default for entry, default in defaults.items())


def parse(driver: str, word: Word) -> Problem:
    """Read one problem of `driver`."""
    return _parse_entries(driver, word) if driver in ENTRIES else _parse_shapes(driver, word)


def _parse_entries(driver: str, word: Word) -> Problem:
    text, at = word.text, 0
    sizes: dict[str, int] = {}
    reals: dict[str, float] = {}
    while not (end := _END.fullmatch(text, at)) or not at:
        start = len(text) - len(text[at:].lstrip("_"))
        entry, at = _take(word, _LETTERS, start, "a problem")
        if entry not in ENTRIES[driver]:
            expected = ("" if start else "a file or ") + f"one of {' '.join(ENTRIES[driver])}"
            raise word.error(f"expected {expected}", (start, at))
        if entry in _REALS:
            number, at = _take(word, _REAL, at, f"a number after {entry}")
            reals[entry] = float(number)
        else:
            number, at = _take(word, _INTEGER, at, "an integer")
            sizes[entry] = int(number)
    return Problem(driver, word, _name(end), sizes, reals)


def _parse_shapes(driver: str, word: Word) -> Problem:
    shapes: list[list[int]] = [[]]
    at = 0
    while True:
        size, at = _take(word, _INTEGER, at, "an integer" if at else "a file or an integer")
        shapes[-1].append(int(size))
        if end := _END.fullmatch(word.text, at):
            break
        separator, at = _take(word, re.compile("[x:]"), at, "x between sizes or : between tensors")
        if separator == ":":
            shapes.append([])
    fewest, most, expected = _SHAPES.get(driver, _ONE_SHAPE)
    if not fewest <= len(shapes) <= most:
        raise word.error(f"expected {expected}, got {len(shapes)} shapes")
    return Problem(driver, word, _name(end), {}, {}, tuple(map(tuple, shapes)))


def _take(word: Word, pattern: re.Pattern[str], at: int, expected: str) -> tuple[str, int]:
    if not (match := pattern.match(word.text, at)):
        raise word.error(f"expected {expected}", (at, at + 1))
    return match[0], match.end()


def _name(end: re.Match[str]) -> str:
    return end["name"] or (end["quoted"] or "").strip('"')
