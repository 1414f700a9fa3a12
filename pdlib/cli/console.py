"""Writing to the terminal, beside a progress bar."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

_Item = TypeVar("_Item")


def show(text: str) -> None:
    """Print to standard output, with escapes for what its encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    tqdm.write(_printable(text).encode(encoding, "backslashreplace").decode(encoding))


def tell(message: object) -> None:
    """Print a message to standard error."""
    tqdm.write(_printable(f"pdlib: {message}"), file=sys.stderr)


def one_line(place: str, message: str) -> str:
    """`message` about `place` on one line, with semicolons between the reasons that it lists on lines of their own."""
    heading, _, reasons = message.partition("\n")
    return " ".join(f"{place}: {heading} {'; '.join(reasons.splitlines())}".split())


def with_progress(problems: Iterable[_Item], total: int) -> Iterable[_Item]:
    """`problems`, with a bar on a terminal once they have taken a second."""
    return tqdm(problems, total=total, unit="problem", leave=False, disable=None, delay=1)


def _printable(text: str) -> str:
    """`text` with its control characters spelled out: those of a file must not reach the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)
