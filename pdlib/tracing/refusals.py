"""The error for what a trace cannot record."""

from pdlib.errors import TraceError
from pdlib.tracing.watching import user_line


def untraceable(what: str) -> TraceError:
    """An error that points at the innermost line of the user's code."""
    line = user_line()
    return TraceError(f"Cannot trace this: {what}." + f"\n  at {line}" * bool(line))
