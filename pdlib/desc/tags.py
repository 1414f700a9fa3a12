"""Format tags such as `nChw8c`: reading them, and spelling them in an argument's letters."""

import re
from functools import lru_cache
from typing import NamedTuple

from pdlib.errors import LayoutError

ABSTRACT = "abcdefghijkl"
# Each family lists its letters in logical order; a tag may use any subset of one family.
_FAMILIES = ("ncdhw", "goidhw", "tnc", "ldnc", "ldigo", "x")
# oneDNN's header capitalises an axis without a block in these.
_MISSPELT = {"OhwI24o": "Ohwi24o", "OhwI32o": "Ohwi32o", "gOhwI24o": "gOhwi24o", "gOhwI32o": "gOhwi32o"}

Blocks = tuple[tuple[int, int], ...]


class Tag(NamedTuple):
    """A parsed tag: axis letters in logical order, axes from outermost to innermost, and (axis, size) blocks."""

    letters: str
    order: tuple[int, ...]
    blocks: Blocks = ()

    def __str__(self) -> str:
        blocked = {axis for axis, _ in self.blocks}
        outer = (self.letters[axis].upper() if axis in blocked else self.letters[axis] for axis in self.order)
        return "".join(outer) + "".join(f"{size}{self.letters[axis]}" for axis, size in self.blocks)


@lru_cache(maxsize=2048)
def parse_tag(text: str) -> Tag:
    """Read a tag in any of oneDNN's spellings."""
    parts = re.fullmatch(r"([a-zA-Z]{1,12})((?:[1-9][0-9]{0,3}[a-z]){0,12})", _MISSPELT.get(text, text))
    if parts:
        outer, blocks = parts[1].lower(), re.findall(r"(\d+)([a-z])", parts[2])
        capitals = {letter.lower() for letter in parts[1] if letter.isupper()}
        for family in (ABSTRACT[: len(outer)], *_FAMILIES):
            letters = "".join(letter for letter in family if letter in outer)
            if len(letters) == len(outer) and capitals == {letter for _, letter in blocks}:
                inner = tuple((letters.index(letter), int(size)) for size, letter in blocks)
                return Tag(letters, tuple(map(letters.index, outer)), inner)
    raise LayoutError(f"format: expected 'any' or a tag such as 'nchw', 'nChw8c' or 'acdb', got {text!r}")


def axis_letters(pattern: str, ndim: int) -> str:
    """The letters of `ndim` axes, where `*` in `pattern` stands for the spatial ones."""
    letters = pattern.replace("*", "dhw"[max(0, 2 + len(pattern) - ndim) :])
    return letters if len(letters) == ndim else ABSTRACT[:ndim]
