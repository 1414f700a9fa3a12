"""Requests with an empty tensor. They never reach C."""

from attrs import evolve

from pdlib.cpu.kernel import Kernel, choose, python_kernel, zeros
from pdlib.cpu.recipe import Placed, Recipe
from pdlib.cpu.reference.array_ops import reference_kernel
from pdlib.desc.array_ops.base import ArrayOp
from pdlib.desc.array_ops.indexing import Gather
from pdlib.desc.array_ops.views import Assemble
from pdlib.desc.array_ops.writers import LastWriters
from pdlib.desc.dtypes import Array
from pdlib.desc.kinds.product import Product
from pdlib.desc.kinds.variadic import Concat
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

NAME = "pdlib:empty"


def empty_kernel(request: Request) -> Kernel:
    """Outputs that have elements get the sum over nothing, or the state that passes through no steps."""
    if all(md.size for md in request.mds.values()):
        raise UnimplementedError("no tensor is empty")
    if isinstance(request.op, Concat | Assemble | LastWriters) and request.mds["dst"].size:
        raise UnimplementedError("the result has elements from elsewhere")
    has_indices_to_check = isinstance(request.op, Gather) and request.mds["indices"].size
    if not has_indices_to_check and not any(request.mds[name].size for name in request.writes):
        mds = {name: md.plain() if md.is_any else md for name, md in request.mds.items()}
        return Kernel(NAME, mds, lambda program, at: None)
    if isinstance(request.op, ArrayOp):
        return reference_kernel(request)
    if request.is_fwd and isinstance(request.op, Product) and request.mds["dst"].size:
        return _product_of_nothing(request)
    if request.attr.post_ops and request.mds["dst"].size:
        raise UnimplementedError("it applies no post-ops")
    writes, in_place = request.writes, request.op.in_place

    def fill(**arrays: Array) -> None:
        for name in writes:
            passed = arrays.get(in_place.get(name, ""))
            arrays[name][...] = passed if passed is not None and passed.shape == arrays[name].shape else 0
        if "diff_bias" in writes and isinstance(request.op, Product):  # the bias needs no input channels
            diff_dst = arrays["diff_dst"]
            arrays["diff_bias"][...] = diff_dst.sum((0, *range(2, diff_dst.ndim)), float)

    return python_kernel(NAME, request, fill)


def _product_of_nothing(request: Request) -> Kernel:
    """Bias and post-ops still apply, so multiply one channel of zeros in place of none."""
    grown = {
        name: MemoryDesc([max(size, 1) for size in md.shape], md.data_type).plain()
        for name, md in request.mds.items()
        if not md.size
    }
    # With a zero point on the weights, those zeros would stand for another value.
    attr = evolve(request.attr, zero_points={n: mask for n, mask in request.attr.zero_points if n != "weights"})
    mds = {name: md for name, md in request.mds.items() if name != "weights_zero_point"}
    product = choose(evolve(request, mds=mds | grown, attr=attr))
    recipe, nothing = Recipe(request), {name: Placed(md, zeros(md.nbytes)) for name, md in grown.items()}
    recipe.add(
        product, **nothing, **{name: recipe.argument(name, md) for name, md in product.mds.items() if name not in grown}
    )
    return recipe.kernel(NAME)
