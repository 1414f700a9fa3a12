"""Any array op, by its own NumPy reference."""

from pdlib.cpu.kernel import Kernel, python_kernel
from pdlib.desc.array_ops.base import ArrayOp
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def reference_kernel(request: Request) -> Kernel:
    """It takes every plain layout as it is."""
    if not isinstance(request.op, ArrayOp):
        raise UnimplementedError("it covers only the kinds that oneDNN lacks")
    mds = {name: md if md.is_plain else md.plain() for name, md in request.mds.items()}
    return python_kernel(f"numpy:{request.kind}", request, request.op.reference, mds=mds)
