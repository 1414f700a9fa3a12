"""Where problems come from: arguments, and files as oneDNN ships them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from attrs import define, field, frozen

from pdlib.errors import ArgumentError

# A comment, an option with its continued lines, or a problem, whose name may hold spaces between quotes.
_WORD = re.compile(r'#.*|--(?:[ \t]*\\\s+|\S)+|(?:"[^"\n]*"|\S)+')


@frozen
class Word:
    """A problem as it was written, with its file and line if it came from one."""

    text: str
    origin: str = ""

    def error(self, message: str, span: tuple[int, int] | None = None) -> ArgumentError:
        """An error of one line that puts brackets around `span`."""
        text = self.text
        if span:
            text = f"{text[: span[0]]}[{text[slice(*span)]}]{text[span[1] :]}"
        return ArgumentError(" ".join(f"{self.origin}{text}: {message}".split()))


@define
class Reader:
    """Finds the problems in arguments and files, and notes the benchdnn options that it passes over."""

    skipped_options: set[str] = field(factory=set)
    _seen: set[str] = field(factory=set)

    def read(self, argument: str) -> Iterator[Word]:
        """The problems in the file `argument`, or else `argument` itself."""
        if os.path.exists(argument):
            yield from self._read_file(Path(argument), Word(argument))
        else:
            yield Word(argument)

    def _read_file(self, path: Path, named_by: Word) -> Iterator[Word]:
        try:
            text = path.read_text(encoding="utf-8-sig")
        except (OSError, ValueError) as error:
            raise named_by.error(f"expected a UTF-8 text file: {error}") from None
        # Test files include the same shapes again under each set of options.
        if (identity := os.path.realpath(path)) in self._seen:
            return
        self._seen.add(identity)
        line, counted = 1, 0
        for match in _WORD.finditer(text):
            line, counted = line + text.count("\n", counted, match.start()), match.start()
            word, (option, _, value) = Word(match[0], f"{path}:{line}: "), match[0].partition("=")
            if option == "--batch":
                yield from self._read_file(path.parent / value, word)
            elif option.startswith("--"):
                self.skipped_options.add(option)
            elif not option.startswith("#"):
                yield word
