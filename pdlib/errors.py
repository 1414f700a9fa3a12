"""Every error that pdlib raises. Each also derives from the built-in that fits."""


class Error(Exception):
    """The base of all pdlib errors."""


class ShapeError(Error, ValueError):
    """Shapes or window geometry do not fit together."""


class LayoutError(Error, ValueError):
    """Memory is laid out in a way that the call cannot take."""


class DTypeError(Error, TypeError):
    """A data type is unknown or not the one expected."""


class ArgumentError(Error, ValueError, TypeError):
    """An argument is missing, unknown, or has a value outside its range."""


class UnimplementedError(Error, NotImplementedError):
    """No implementation takes a valid request. An implementation raises it to decline."""


class LibraryError(Error, RuntimeError):
    """oneDNN could not be loaded, or reported a failure."""


class TraceError(Error, TypeError):
    """A function does something that a plan cannot record."""


class PerformanceWarning(UserWarning):
    """A pinned format leads to a slow kernel where another format reaches a fast one."""
