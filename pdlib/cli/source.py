"""The words of a file of problems, as oneDNN ships them."""

import re
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from pdlib.cli.console import one_line
from pdlib.errors import ArgumentError

# A comment, an option with its continued lines, or a problem, whose name may hold spaces between quotes.
_WORD = re.compile(r'#.*|--(?:[ \t]*\\\s+|\S)+|(?:"[^"\n]*"|\S)+')
_CONTINUATION = re.compile(r"[ \t]*\\\s+")


@frozen
class Word:
    """A problem or an option as it was written, with its file and line if it came from one."""

    text: str
    origin: str = ""

    def error(self, message: str, span: tuple[int, int] | None = None) -> ArgumentError:
        """An error of one line that puts brackets around `span`."""
        text = self.text
        if span:
            text = f"{text[: span[0]]}[{text[slice(*span)]}]{text[span[1] :]}"
        return ArgumentError(one_line(self.origin + text, message))


def read_words(path: Path, named_by: Word) -> Iterator[Word]:
    """The words of the file `path`, comments aside."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise named_by.error(f"expected a UTF-8 text file: {error}") from None
    line, counted = 1, 0
    for match in _WORD.finditer(text):
        line, counted = line + text.count("\n", counted, match.start()), match.start()
        if not match[0].startswith("#"):
            yield Word(_CONTINUATION.sub("", match[0]), f"{path}:{line}: ")
