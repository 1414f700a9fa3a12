"""Generated pooling, with the channels innermost."""

from pdlib.cpu.generated.pooling.kernel import pooling_kernel

__all__ = ["pooling_kernel"]
