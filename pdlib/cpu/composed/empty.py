"""Requests with an empty tensor. They never reach C."""

from pdlib.cpu.kernel import Kernel, Places, choose, python_kernel, zeros
from pdlib.cpu.program import Program
from pdlib.desc.dtypes import Array
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.product import Product
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

NAME = "pdlib:empty"


def empty_kernel(request: Request) -> Kernel:
    """Outputs that have elements get the sum over nothing, or the state that passes through no steps."""
    if all(md.size for md in request.mds.values()):
        raise UnimplementedError("no tensor is empty")
    if request.is_fwd and isinstance(request.op, Product) and request.mds["dst"].size:
        return _product_of_nothing(request)
    writes, in_place = request.writes, request.op.in_place

    def fill(**arrays: Array) -> None:
        for name in writes:
            arrays[name][...] = arrays.get(in_place.get(name, ""), 0)

    return python_kernel(NAME, request, fill)


def _product_of_nothing(request: Request) -> Kernel:
    """Bias and post-ops still apply, so multiply one channel of zeros in place of none."""
    grown = {
        name: MemoryDesc([max(size, 1) for size in md.shape], md.data_type).plain()
        for name, md in request.mds.items()
        if not md.size
    }
    product = choose(request.with_mds(grown))

    def emit(program: Program, at: Places) -> None:
        program.add(product, {**at, **{name: zeros(md.nbytes) for name, md in grown.items()}})

    return Kernel(NAME, {**product.mds, **{name: request.mds[name].plain() for name in grown}}, emit)
