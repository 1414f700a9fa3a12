"""Settings for C libraries that read them only from the environment."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def seen_by_c(name: str, value: object) -> Iterator[None]:
    """Let C code find a variable that is not set, inside the block. `os.environ` never holds it."""
    os.putenv(name, str(value))
    try:
        yield
    finally:
        os.unsetenv(name)
