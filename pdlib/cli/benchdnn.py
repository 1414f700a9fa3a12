"""Following a benchdnn command line through its files: each option counts for the problems after it."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pdlib.cli.drivers import DRIVERS
from pdlib.cli.notation import parse
from pdlib.cli.options import Case
from pdlib.cli.source import Word, read_words
from pdlib.errors import ArgumentError

_PROBLEM_OPTIONS = """
    activation alg alpha attr-acc-mode attr-deterministic attr-dropout attr-fpmath attr-post-ops
    attr-precomputed-reductions attr-rounding-mode attr-scales attr-zero-points axis beta bia-dt bia_mask cfg cold-cache
    cpu-isa-hints cross-engine ddt dir direction dt dtag dtype encoding engine eps flags group grouped impl inplace l
    match mb no-bias oflag p pass prop rnn-data-qparams runtime-dim-mask runtime_dims_masks scales scaling scaling-proj
    sdt skip-impl skip-nonlinear ss_dt stag stat_tag strides t tag trivial-strides with-peephole with-projection wtag
"""
_WITHOUT_EFFECT = """
    allow-enum-tags-only attr-same-pd-check attr-scratchpad canonical check-ref-impl debug-check-ws fast-ref
    fast-ref-gpu fix-times-per-prb max-ms-per-prb mem-check mode mode-modifier perf-template summary verbose
"""
_KNOWN = {"batch", *_PROBLEM_OPTIONS.split(), *_WITHOUT_EFFECT.split()}
_SPELLINGS = {"algorithm": "alg", "bia_dt": "bia-dt", "runtime_dim_mask": "runtime-dim-mask"}
_NOT_LISTS = ("impl", "skip-impl", "match")
_FOREIGN_DRIVERS = ("brgemm", "graph", "sdpa", "self", "zeropad")

# Where benchdnn's defaults differ from pdlib's.
_PLAIN = {"dir": "FWD_D", "tag": "abx"}
_CONVERTING = {"stag": "abx", "ddt": "f32"}
_DEFAULTS: dict[str, dict[str, str]] = {
    **{driver: {"dir": "FWD_B"} for driver in ("ip", "conv", "deconv")},
    **dict.fromkeys(("pool", "lrn", "shuffle"), _PLAIN),
    **dict.fromkeys(("bnorm", "lnorm", "gnorm"), _PLAIN | {"flags": ""}),
    **dict.fromkeys(("concat", "sum"), _CONVERTING),
    "binary": _CONVERTING | {"stag": "abx:any"},
    "eltwise": _PLAIN | {"alpha": "0", "beta": "0"},
    "prelu": {"dir": "FWD_D", "stag": "abx:any"},
    "reduction": _CONVERTING | {"p": "1"},
    "reorder": _CONVERTING | {"dtag": "abx"},
    "resampling": _PLAIN | {"ddt": "f32"},
    "rnn": {"alg": "vanilla_rnn", "activation": "relu", "flags": ""},
    "softmax": _CONVERTING | {"dir": "FWD_D"},
}


def names_a_driver(words: Sequence[str]) -> bool:
    """Whether `words` are about a driver's problems: they name the driver, or a batch file that does."""
    return any(word.removeprefix("--") in DRIVERS or word.partition("=")[0] == "--batch" for word in words)


class _Entry(NamedTuple):
    """A problem with the options in force there, each of which may list several values."""

    driver: str
    word: Word
    name: str
    choices: Mapping[str, tuple[str, ...]]
    defaults: Mapping[str, str]


class Script:
    """The problems of a command line. `overrides`, and options after the last problem, count for all of them."""

    def __init__(self, arguments: Sequence[str], overrides: Mapping[str, str]) -> None:
        self.without_effect: set[str] = set()
        self._driver = ""
        self._defaults: Mapping[str, str] = {}
        self._choices: dict[str, tuple[str, ...]] = {}
        self._entries: dict[object, _Entry] = {}
        self._open_files: list[str] = []

        words = list(_with_values(Word(argument) for argument in arguments))
        if words and Path(words[0].text).stem == "benchdnn":
            del words[0]
        last = max((at for at, word in enumerate(words) if not _is_setting(word.text)), default=-1)
        for word in words[last + 1 :]:
            self._follow(word, Path())
        self._overrides = self._choices | {name: (value,) for name, value in overrides.items()}
        self._choices = {}
        for word in words[: last + 1]:
            self._follow(word, Path())
        if not self._entries:
            raise ArgumentError(f"{' '.join(arguments)}: expected at least one problem, got none")

    @property
    def count(self) -> int:
        """The number of cases."""
        return sum(math.prod(map(len, entry.choices.values())) for entry in self._entries.values())

    def cases(self) -> Iterator[tuple[Case, str]]:
        """Each problem under each combination of its options' values, with its name."""
        for driver, word, name, choices, defaults in self._entries.values():
            for values in itertools.product(*choices.values()):
                yield Case(driver, word, dict(zip(choices, values, strict=True)), defaults), name

    def _follow(self, word: Word, folder: Path) -> None:
        text = word.text
        if text in DRIVERS and not self._driver:
            self._driver = text
        elif text.startswith("--") and text[2:] in DRIVERS:
            self._choices = {} if self._driver not in ("", text[2:]) else self._choices
            self._driver, self._defaults = text[2:], _DEFAULTS.get(text[2:], {})
        elif text.startswith("--") and text[2:] in _FOREIGN_DRIVERS:
            raise word.error(f"expected one of the drivers {' '.join(DRIVERS)}")
        elif text == "--reset":
            self._choices = {name: values for name, values in self._choices.items() if name == "engine"}
        elif text.startswith("--batch="):
            self._include(folder / text.removeprefix("--batch="), word)
        elif re.fullmatch("-v[0-9]+", text):
            self.without_effect.add("-v")
        elif text.startswith("--"):
            self._set(word)
        elif not word.origin and os.path.exists(text):
            self._include(Path(text), word)
        else:
            self._add(word)

    def _include(self, path: Path, named_by: Word) -> None:
        words = list(_with_values(read_words(path, named_by)))
        if (identity := os.path.realpath(path)) not in self._open_files:
            self._open_files.append(identity)
            for word in words:
                self._follow(word, path.parent)
            self._open_files.pop()

    def _set(self, word: Word) -> None:
        name, equals, value = word.text[2:].partition("=")
        name, value = _SPELLINGS.get(name, name), value if equals else "true"
        # In a file, an option from a newer benchdnn costs only the problems that it counts for.
        if name not in _KNOWN and not word.origin:
            raise word.error("expected an option of pdlib or of benchdnn")
        if name in ("dtype", "tag", "strides") and "=" in value:
            argument, _, value = value.partition("=")
            name += f"={argument}"
        if name in _WITHOUT_EFFECT.split():
            self.without_effect.add(f"--{name}")
        elif name in _NOT_LISTS:
            self._choices[name] = (value.strip('"'),)
        else:
            values = ("" if name in ("mb", "l", "t") and item == "0" else item for item in value.split(","))
            self._choices[name] = tuple(dict.fromkeys(values))

    def _add(self, word: Word) -> None:
        if not self._driver:
            raise word.error(f"expected a driver before the first problem, one of {' '.join(DRIVERS)}")
        name, choices = parse(self._driver, word).name, self._choices | self._overrides
        (pattern,) = choices.pop("match", ("",))
        try:
            if not re.search(pattern, word.text):
                return
        except re.error as error:
            raise word.error(f"--match: expected a regular expression, got {pattern!r}: {error}") from None
        # Test files include the same shapes again and again, not always under new options.
        key = (self._driver, word, *sorted(choices.items())) if word.origin else len(self._entries)
        self._entries.setdefault(key, _Entry(self._driver, word, name, choices, self._defaults))


def _is_setting(text: str) -> bool:
    return text.startswith("--") and "=" in text and not text.startswith("--batch=")


def _with_values(words: Iterable[Word]) -> Iterator[Word]:
    """`words` with `--dt bf16` joined into `--dt=bf16`."""
    rest = iter(words)
    for word in rest:
        name = word.text[2:]
        if word.text.startswith("--") and _SPELLINGS.get(name, name) in _KNOWN - {"no-bias"}:
            if (value := next(rest, None)) is None or value.text.startswith("--"):
                raise word.error("expected a value")
            word = Word(f"{word.text}={value.text}", word.origin)
        yield word
