"""Shuffle as one transposing copy. oneDNN's own is fast only in blocked layouts."""

import math

from pdlib.cpu.kernel import Kernel
from pdlib.cpu.recipe import Recipe, leading_tag
from pdlib.desc.kinds.shuffle import Shuffle
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def shuffle_kernel(request: Request) -> Kernel:
    """Both passes, in any plain layout."""
    op, tag = request.op, leading_tag(request)
    assert isinstance(op, Shuffle)
    if any(md.blocks or not md.size for md in request.mds.values()):
        raise UnimplementedError("it covers only plain layouts with elements")
    recipe = Recipe(request, tag)
    src, dst = recipe[request.reads[0]], recipe[request.writes[0]]
    sizes, place = [src.md.shape[axis] for axis in tag.order], tag.order.index(op.axis)
    outer, inner = math.prod(sizes[:place]), math.prod(sizes[place + 1 :])
    rows, columns = (sizes[place] // op.group_size, op.group_size)[:: 1 if request.is_fwd else -1]
    recipe.copy(src.view(outer, rows, columns, inner).transposed(0, 2, 1, 3), dst.view(outer, columns, rows, inner))
    return recipe.kernel()
