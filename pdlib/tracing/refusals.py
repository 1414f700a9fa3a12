"""The error for what a trace cannot record."""

from pdlib.errors import TraceError
from pdlib.tracing.watching import user_line


class NoAttribute(TraceError, AttributeError):
    """For a name that NumPy's arrays lack too, so that `hasattr` answers as it would for one."""


def untraceable(what: str, error: type[TraceError] = TraceError) -> TraceError:
    """An error that points at the innermost line of the user's code."""
    line = user_line()
    return error(f"Cannot trace this: {what}." + (f"\n  at {line}" if line else ""))
