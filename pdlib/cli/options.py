"""A problem with its options, and reading those so that none goes unnoticed."""

import shlex
from collections.abc import Collection, Mapping
from typing import TypeVar

from attrs import define, evolve, field, frozen

from pdlib.cli.console import one_line
from pdlib.cli.source import Word
from pdlib.desc.checks import one_of
from pdlib.desc.op import FORWARD
from pdlib.errors import ArgumentError, UnimplementedError

PASSES = (*FORWARD, "backward", "backward_data", "backward_weights")
_FORMAT_OPTIONS = ("tag", "stag", "wtag", "dtag", "stat_tag", "strides")

# The values with which an option asks for nothing, so that it needs no reader.
_NEUTRAL = {
    "cold-cache": ["none"],
    "cpu-isa-hints": ["none"],
    "cross-engine": ["none"],
    "engine": ["cpu"],
    "skip-nonlinear": ["false"],
}

_Number = TypeVar("_Number", int, float)


@frozen
class Case:
    """One problem with one value for each option. `--tag=src=nhwc` has the name "tag=src"."""

    driver: str
    word: Word
    options: Mapping[str, str] = field(factory=dict)
    defaults: Mapping[str, str] = field(factory=dict)

    @property
    def title(self) -> str:
        """The options and the problem."""
        return f"{shlex.join(self._option_words())} {self.word.text}".lstrip()

    @property
    def command(self) -> str:
        """What to type after `pdlib bench`."""
        return shlex.join([self.driver, *self._option_words(), self.word.text])

    def _option_words(self) -> list[str]:
        return [f"--{name}" if name == "no-bias" else f"--{name}={value}" for name, value in self.options.items()]

    def message(self, text: str) -> str:
        """`text` on one line, after the place and the title."""
        return one_line(self.word.origin + self.title, text)

    def with_open_formats(self) -> "Case":
        """This case without the options that pin a format."""
        kept = {name: value for name, value in self.options.items() if name.partition("=")[0] not in _FORMAT_OPTIONS}
        return evolve(self, options=kept)


@define
class Options:
    """Hands out a case's options and remembers which. `notes` says where the descriptor differs from what was asked."""

    case: Case
    notes: list[str] = field(factory=list)
    _read: set[str] = field(factory=set)

    def has(self, name: str) -> bool:
        """Whether the option has a value, even an empty one."""
        return name in self.case.options or name in self.case.defaults

    def text(self, name: str, default: str = "") -> str:
        """The option's value. An empty one stands for the default."""
        self._read.add(name)
        return self.case.options.get(name) or self.case.defaults.get(name) or default

    def number(self, name: str, kind: type[_Number], default: _Number) -> _Number:
        """The option's value as an int or a float."""
        return as_number(f"--{name}", self.text(name, str(default)), kind)

    def flag(self, name: str) -> bool:
        """Whether the option is true."""
        return one_of(f"--{name}", self.text(name, "false").lower(), ("true", "false", "1", "0")) in ("true", "1")

    def choice(self, name: str, choices: Collection[str], default: str, aliases: Mapping[str, str] = {}) -> str:
        """One of `choices`, written in either case or as one of `aliases`."""
        value = self.text(name, default).lower()
        return one_of(f"--{name}", aliases.get(value, value), choices)

    def by_argument(self, name: str) -> dict[str, str]:
        """The values of `--name=ARG=VALUE`, by argument."""
        return {key.partition("=")[2]: self.text(key) for key in self.case.options if key.startswith(f"{name}=")}

    def expect_all_read(self) -> None:
        """Refuse the case if it has an option that nothing took into account."""
        for name, value in self.case.options.items():
            if name not in self._read and value and value not in _NEUTRAL.get(name, ()):
                raise UnimplementedError(f"--{name}: pdlib's {self.case.driver} has no such setting, got {value!r}")


def as_number(name: str, text: str, kind: type[_Number]) -> _Number:
    """`text` as an int or a float."""
    try:
        return kind(text)
    except ValueError:
        raise ArgumentError(f"{name}: expected {'an integer' if kind is int else 'a number'}, got {text!r}") from None
