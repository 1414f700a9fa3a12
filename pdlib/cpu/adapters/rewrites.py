"""Kernels that put a simpler request to the engine and make up the difference."""

import math

from attrs import evolve

from pdlib.cpu.adapters.epilogues import dense_f32
from pdlib.cpu.kernel import Kernel, choose
from pdlib.cpu.onednn.faults import is_s32_copy, moves_and_shifts
from pdlib.cpu.recipe import Placed, Recipe
from pdlib.cpu.runtime.state import runtime
from pdlib.desc import post_ops
from pdlib.desc.attr import Attr, Masks
from pdlib.desc.dtypes import FLOATS
from pdlib.desc.kinds.matmul import Matmul
from pdlib.desc.kinds.reorder import resolved_ends
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def through_f32(request: Request) -> Kernel:
    """Other types by way of f32 copies. Not for products, whose point is the narrow arithmetic."""
    narrow = [name for name, md in request.mds.items() if request.op.tensor(name) and md.data_type != "f32"]
    if not narrow or request.attr.has_sum:
        raise UnimplementedError("it covers only narrow types, with no Sum post-op")
    wide = choose(_widened(request))
    recipe, values = Recipe(request), {}
    for name, md in wide.mds.items():
        if name not in narrow:
            values[name] = recipe.argument(name, md)
            continue
        given = recipe.argument(name, request.mds[name].with_format(md.tag))
        values[name] = recipe.temporary(md) if request.is_output(name) else recipe.converted(given, md)
    recipe.add(wide, **values)
    for name in filter(request.is_output, narrow):
        recipe.copy(values[name], recipe[name])
    return recipe.kernel(f"{wide.name}+f32")


def reorder_through_f32(request: Request) -> Kernel:
    """A conversion between two types other than f32, some pairs of which oneDNN lacks or rounds."""
    if any(md.data_type == "f32" or md.opaque for md in resolved_ends(request.mds).values()):
        raise UnimplementedError("it covers only conversions between types other than f32")
    if request.attr.changes_values:
        return _quantised_through_f32(request)
    recipe = Recipe(request)
    if is_s32_copy(request):
        # The same bits, called f32, are moved and never converted.
        src, dst = (
            recipe.argument(name, md)._replace(md=MemoryDesc.from_layout(md.shape, "f32", md.outer_strides, md.blocks))
            for name, md in resolved_ends(request.mds).items()
        )
        recipe.copy(src, dst)
        return recipe.kernel()
    recipe.copy(recipe.converted(recipe["src"], dense_f32(recipe["src"].md)), recipe["dst"])
    return recipe.kernel()


def _quantised_through_f32(request: Request) -> Kernel:
    """The attributes go with the step out of f32, unless src has a zero point, which needs its integers."""
    attr, recipe = request.attr, Recipe(request)
    is_shifted = "src_zero_point" in recipe
    if is_shifted and (attr.has_sum or "dst_zero_point" in recipe):
        raise UnimplementedError("it takes a zero point of src only without a Sum and without one of dst")
    wide = recipe.temporary(dense_f32(recipe["src"].md))
    tensors = {name: recipe[name] for name in request.mds} | {"dst" if is_shifted else "src": wide}
    step = choose(request.with_mds({name: tensor.md for name, tensor in tensors.items()}))
    if not is_shifted:
        recipe.copy(recipe["src"], wide)
    recipe.add(step, **tensors)
    if is_shifted:
        recipe.copy(wide, recipe["dst"])
    return recipe.kernel(f"{step.name}+f32")


def shift_then_move(request: Request) -> Kernel:
    """A reorder that applies its zero points within one layout, and changes the layout in a step of its own."""
    if not moves_and_shifts(request):
        raise UnimplementedError("it covers only zero points between two layouts")
    recipe = Recipe(request)
    src, dst = (recipe.argument(name, md) for name, md in resolved_ends(request.mds).items())
    tag = (src.md if src.md.is_plain else src.md.channels_last()).tag
    src, shifted = recipe.converted(src, src.md.with_format(tag)), recipe.temporary(dst.md.with_format(tag))
    shift = choose(request.with_mds({"src": src.md, "dst": shifted.md}))
    recipe.add(shift, **{name: recipe[name] for name in request.mds} | {"src": src, "dst": shifted})
    recipe.copy(shifted, dst)
    return recipe.kernel(f"{shift.name}+reorder")


def _widened(request: Request) -> Request:
    wide = request.with_mds({name: dense_f32(md) for name, md in request.mds.items() if request.op.tensor(name)})
    if request.forward is None or request.hint is None:
        return wide
    forward = _widened(request.forward)
    hint = choose(forward)
    if hint.mds.get("workspace") != request.hint.mds.get("workspace"):
        raise UnimplementedError("the forward pass does not write the workspace of an f32 kernel")
    return evolve(wide, forward=forward, hint=hint)


def bias_as_post_op(request: Request) -> Kernel:
    """A matmul whose bias is more than one row."""
    bias = request.mds.get("bias")
    if bias is None or bias.data_type not in FLOATS or bias.size == bias.shape[-1] == request.mds["dst"].shape[-1]:
        raise UnimplementedError("it covers only a float bias that is not one row")
    name = "bias_" + max(request.mds, key=len)  # longer than any name in use
    attr = evolve(request.attr, post_ops=(post_ops.Binary("add", bias, name), *request.attr.post_ops))
    mds = {name if tensor == "bias" else tensor: md for tensor, md in request.mds.items()}
    product, recipe = choose(evolve(request, mds=mds, attr=attr)), Recipe(request)
    recipe.add(product, **{key: recipe.argument("bias" if key == name else key, md) for key, md in product.mds.items()})
    return recipe.kernel(f"{product.name}+bias")


def inner_product_as_matmul(request: Request) -> Kernel:
    """An inner product through matmul, which takes more attributes and types, and whose kernels tuning may prefer."""
    is_quantised = bool(request.attr.zero_points or request.features)
    if not is_quantised and (request.data_type != "f32" or request.mds["src"].ndim != 2):
        raise UnimplementedError("it covers only what inner product's own kernels lack, and f32 without spatial axes")
    recipe = Recipe(request)
    values: dict[str, Placed] = {name: recipe[name] for name in request.mds}
    (rows, columns), depth = request.mds["dst"].shape, math.prod(request.mds["src"].shape[1:])
    values["src"] = recipe["src"].view(rows, depth)
    values["weights"] = recipe["weights"].view(columns, depth).transposed(1, 0)
    if "bias" in values:
        values["bias"] = recipe["bias"].view(1, columns)
    for name in values.keys() & {"weights_scale", "weights_zero_point"}:
        if values[name].md.ndim == 2:
            transposed = values[name].transposed(1, 0)
            values[name] = recipe.converted(transposed, transposed.md.plain())
    attr = _for_transposed_weights(request.attr)
    as_matmul = Request(Matmul(), "forward_inference", {name: value.md for name, value in values.items()}, attr)
    may_pack = request.mds["weights"].is_any and not is_quantised
    product = choose(as_matmul.with_mds({"weights": MemoryDesc((depth, columns))})) if may_pack else None
    if product and product.mds["weights"].is_dense:
        recipe.mds["weights"] = product.mds["weights"].transposed((1, 0))
    else:
        product = choose(as_matmul)
    recipe.add(product, **values)
    return recipe.kernel(f"matmul:{product.name}")


def _for_transposed_weights(attr: Attr) -> Attr:
    def swapped(masks: Masks) -> dict[str, int]:
        return {name: (mask & 1) << 1 | mask >> 1 if name == "weights" else mask for name, mask in masks}

    groups = {name: sizes[::-1] if name.startswith("weights") else sizes for name, sizes in attr.groups}
    return evolve(attr, scales=swapped(attr.scales), zero_points=swapped(attr.zero_points), groups=groups)


def tall_inner_product(request: Request) -> Kernel:
    """With AVX-512, oneDNN 3.2 shares a long inner product of many rows unevenly among threads, and a matmul evenly."""
    src, state = request.mds["src"], runtime()
    is_tall = src.ndim == 2 and src.shape[0] > 64 and src.shape[1] >= 1024 and request.mds["weights"].is_any
    if not is_tall or state.version >= (3, 3) or "avx512" not in state.isa or request.attr.scales:
        raise UnimplementedError("inner product's own kernels are as fast here")
    return inner_product_as_matmul(request)
