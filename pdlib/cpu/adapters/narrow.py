"""The types of fewer bits than any kernel of pdlib's own computes in."""

import numpy as np
from attrs import evolve

from pdlib.cpu.kernel import Kernel, Places, add_reorder, choose, python_kernel
from pdlib.cpu.recipe import Recipe
from pdlib.cpu.runtime import nibbles
from pdlib.cpu.runtime.program import Program
from pdlib.desc.dtypes import INT4, INTEGER_RANGES, NARROW_TYPES, Array
from pdlib.desc.kinds.reorder import resolved_ends
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def narrow_copy(request: Request) -> Kernel:
    """s4, u4 or f8 in another layout, moved as u8. Any oneDNN can do that, in any layout."""
    src, dst = resolved_ends(request.mds).values()
    is_copy = src.data_type == dst.data_type and not (request.attr.changes_values or src.opaque or dst.opaque)
    if not is_copy or src.data_type not in NARROW_TYPES:
        raise UnimplementedError("it covers only copies of s4, u4 and f8")
    wide_src, wide_dst = (MemoryDesc.from_layout(md.shape, "u8", md.outer_strides, md.blocks) for md in (src, dst))

    def move_bytes(program: Program, at: Places) -> None:
        add_reorder(program, wide_src, at["src"], wide_dst, at["dst"])

    def move_halves(program: Program, at: Places) -> None:
        wide = {"src": program.scratch(2 * src.nbytes), "dst": program.scratch(2 * dst.nbytes)}

        def unpack() -> None:
            for name, md in (("src", src), ("dst", dst)):  # dst too, so that its gaps keep what they hold
                wide[name].rest()[: 2 * md.nbytes] = nibbles.unpacked(at[name].rest()[: md.nbytes])

        def pack() -> None:
            at["dst"].rest()[: dst.nbytes] = nibbles.packed(wide["dst"].rest()[: 2 * dst.nbytes])

        program.add_python(unpack)
        move_bytes(program, wide)
        program.add_python(pack)

    return Kernel("pdlib:copy", {"src": src, "dst": dst}, move_halves if src.data_type in INT4 else move_bytes)


def narrow_conversion(request: Request) -> Kernel:
    """A reorder to or from s4, u4 or f8 in NumPy. oneDNN has few pairs of types, and fewer with scales."""
    attr, shape = request.attr, request.mds["dst"].shape
    if not request.features or attr.post_ops or request.mds["src"].opaque or request.mds["dst"].opaque:
        raise UnimplementedError("it covers only s4, u4 and f8, without post-ops or opaque layouts")
    masks = dict(attr.scales)
    limits = INTEGER_RANGES.get(request.mds["dst"].data_type)

    def convert(src: Array, dst: Array, **given: Array) -> None:
        scales = {
            name: given[f"{name}_scale"].reshape([size if mask >> axis & 1 else 1 for axis, size in enumerate(shape)])
            for name, mask in masks.items()
        }
        with np.errstate(all="ignore"):
            real = (src.astype(np.float64) - given.get("src_zero_point", 0)) * scales.get("src", 1)
            result = real / scales.get("dst", 1) + given.get("dst_zero_point", 0)
            dst[...] = np.rint(result).clip(*limits) if limits else result

    return python_kernel("numpy:convert", request, convert)


def stochastic_rounding(request: Request) -> Kernel:
    """The result in f32, rounded by NumPy."""
    if request.attr.rounding_mode != "stochastic":
        raise UnimplementedError("it covers only stochastic rounding")
    if request.attr.has_sum:
        raise UnimplementedError("it takes no Sum post-op")
    recipe = Recipe(request)
    exact = recipe.temporary(MemoryDesc(request.mds["dst"].shape).plain())
    mds = {name: md for name, md in request.mds.items() if name != "rounding_seed"} | {"dst": exact.md}
    wide = choose(evolve(request, mds=mds, attr=evolve(request.attr, rounding_mode="environment")))
    recipe.add(wide, dst=exact, **{name: recipe.argument(name, md) for name, md in wide.mds.items() if name != "dst"})
    tensors = {"exact": exact, "seed": recipe["rounding_seed"], "dst": recipe["dst"]}
    rounding = Request(request.op, request.prop_kind, {name: tensor.md for name, tensor in tensors.items()})
    recipe.add(python_kernel("round", rounding, _round_at_random), **tensors)
    return recipe.kernel(f"{wide.name}+stochastic")


def _round_at_random(exact: Array, seed: Array, dst: Array) -> None:
    """To either neighbour, each with a chance that makes the mean exact."""
    with np.errstate(all="ignore"):
        dst[...] = exact
        nearest = dst.astype(np.float64)
        bits, error = dst.view(f"u{dst.itemsize}"), exact - nearest
        other = np.where(np.abs(exact) > np.abs(nearest), bits + 1, bits - 1)
        chance = error / (other.view(dst.dtype).astype(np.float64) - nearest)
        np.copyto(bits, other, where=np.random.default_rng(seed.view(np.uint32)).random(dst.shape) < chance)
