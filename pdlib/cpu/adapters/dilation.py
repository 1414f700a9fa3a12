"""A dilated 3x3 convolution as Winograd's on its phases: the pixels that lie a dilation apart form an image."""

from itertools import product

from attrs import evolve

from pdlib.cpu.adapters.copies import clear, copy
from pdlib.cpu.generated.winograd.kernel import winograd_kernels
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.recipe import Placed, Recipe
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

_MOST_PHASES = 16
_FEWEST_CHANNELS = 64  # fewer do not repay the two copies


def phases_kernel(request: Request) -> Kernel:
    """The phases are copied into a batch, convolved, and copied back."""
    op = request.op
    assert isinstance(op, Convolution)
    window, steps = op.window, op.window.dilations
    if len(steps) != 2 or not 1 < steps[0] * steps[1] <= _MOST_PHASES or not window.before == window.after == steps:
        raise UnimplementedError(f"it covers only 2-D dilations of up to {_MOST_PHASES} phases, padded by as much")
    if request.attr.changes_values or (request.epilogue and request.epilogue.operands):
        raise UnimplementedError("it takes no post-ops, and no epilogue with operands")
    if (window.kernel, window.strides) != ((3, 3), (1, 1)) or not request.mds["src"].size:
        raise UnimplementedError("it covers only 3x3 kernels with stride 1, on images with elements")
    if min(request.mds[name].shape[1] for name in ("src", "dst")) < _FEWEST_CHANNELS:
        raise UnimplementedError("direct convolution is faster for few channels")
    batch, _, *size = request.mds["src"].shape
    corners = list(product(*map(range, steps)))
    largest = [-(-length // step) for length, step in zip(size, steps, strict=True)]
    stacks = {
        name: MemoryDesc((len(corners) * batch, md.shape[1], *largest), md.data_type).channels_last()
        for name, md in request.mds.items()
        if name in ("src", "dst")
    }
    plain = evolve(op, window=evolve(window, dilations=(1, 1), before=(1, 1), after=(1, 1)))
    kernel = next(winograd_kernels(evolve(request.with_mds(stacks), op=plain)))

    recipe = Recipe(request, takes_strides=True)
    others = {name: recipe.argument(name, kernel.mds[name]) for name in request.mds if name not in stacks}
    stacked = {name: recipe.temporary(md) for name, md in stacks.items()}

    def phases(name: str) -> list[tuple[Placed, Placed]]:
        """Each phase that has pixels, in the argument and in its stack."""
        found = []
        for number, corner in enumerate(corners):
            lengths = [len(range(*axis)) for axis in zip(corner, size, steps, strict=True)]
            shape = (batch, stacks[name].shape[1], *lengths)
            if all(lengths):
                whole = recipe[name].box((0, 0, *corner), shape, (1, 1, *steps))
                found.append((whole, stacked[name].box((number * batch, 0, 0, 0), shape)))
        return found

    if stacks["src"].size > request.mds["src"].size:
        clear(recipe, stacked["src"])
    for whole, part in phases("src"):
        copy(recipe, whole, part)
    recipe.add(kernel, **stacked, **others)
    for whole, part in phases("dst"):
        copy(recipe, part, whole)
    return recipe.kernel(f"{kernel.name}_phases")
