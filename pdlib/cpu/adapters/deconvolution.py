"""Deconvolution whose output reaches past the last tap. oneDNN refuses some of those, and gets others wrong."""

from attrs import evolve

from pdlib.cpu.adapters.copies import clear, copy
from pdlib.cpu.kernel import Kernel, choose
from pdlib.cpu.recipe import Recipe
from pdlib.desc.kinds.convolution import Deconvolution
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def long_deconvolution_kernel(request: Request) -> Kernel:
    """All three passes, on a source extended with zeros: each one lengthens dst by a stride."""
    op, name = request.op, "src" if "src" in request.mds else "diff_src"
    assert isinstance(op, Deconvolution)
    window, shape = op.window, request.mds[name].shape
    extra = [max(-(after // stride), 0) for after, stride in zip(window.after, window.strides, strict=True)]
    if not any(extra):
        raise UnimplementedError("it covers only an output that reaches past the last tap")
    after = tuple(window.after[axis] + count * window.strides[axis] for axis, count in enumerate(extra))
    longer = evolve(op, window=evolve(window, after=after))
    md = MemoryDesc((*shape[:2], *map(int.__add__, shape[2:], extra)), request.mds[name].data_type).channels_last()
    extended = evolve(request.unpinned().with_mds({name: md}), op=longer)
    if request.forward:
        forward = evolve(request.forward.unpinned().with_mds({"src": md}), op=longer)
        extended = evolve(extended, forward=forward, hint=choose(forward))
    inner = choose(extended)

    recipe = Recipe(request, md.tag)
    long = recipe.temporary(md)
    corner = long.box((0,) * md.ndim, shape)
    if name == "src":
        if "src_zero_point" in recipe:
            copy(recipe, recipe["src_zero_point"].spread(0, md.ndim), long)
        else:
            clear(recipe, long)
        copy(recipe, recipe[name], corner)
    recipe.add(inner, **{key: long if key == name else recipe.argument(key, md) for key, md in inner.mds.items()})
    if name == "diff_src":
        copy(recipe, corner, recipe[name])
    return recipe.kernel(f"{inner.name}+zeros")
