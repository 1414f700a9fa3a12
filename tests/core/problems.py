"""Draws small valid problems of every kind, and layouts for their tensors."""

import numpy as np

import pdlib
from pdlib import MemoryDesc, post_ops
from tests.core.reference import BINARY, ELTWISE

KINDS = (
    *("InnerProduct", "Reorder", "Matmul", "Convolution", "Deconvolution", "Pooling", "Lrn", "BatchNorm", "LayerNorm"),
    *(
        "GroupNorm",
        "Eltwise",
        "Softmax",
        "Prelu",
        "Resampling",
        "Shuffle",
        "Binary",
        "Reduction",
        "Concat",
        "Sum",
        "Rnn",
    ),
)
GATES = {"vanilla_rnn": 1, "lstm": 4, "gru": 3, "lbr_gru": 3}


def draw_shape(r, ndim):
    sizes = [r.choice((1, 2, 3, 17)), r.choice((1, 3, 8, 16, 19, 32)), *r.choices((1, 2, 3, 5, 7), k=3)][:ndim]
    return tuple(0 if r.random() < 0.01 else size for size in sizes)


def draw_layout(r, md):
    """`md` in some order of its axes, perhaps with blocks or with gaps."""
    order = r.choice([range(md.ndim), [0, *range(2, md.ndim), 1][: md.ndim], r.sample(range(md.ndim), md.ndim)])
    tag, style = "".join("abcdefghijkl"[axis] for axis in order), r.random()
    if style < 0.25 and md.ndim > 1:
        blocks = r.choice(("8b", "16b", "4b", "16b16a", "8b8a", "16a"))
        outer = r.choice((tag, "".join(sorted(tag))))
        return md.with_format("".join(axis.upper() if axis in blocks else axis for axis in outer) + blocks)
    if style < 0.45:
        strides, step = [0] * md.ndim, r.choice((1, 1, 1, 2))
        for axis in reversed(order):
            strides[axis], step = step, step * max(md.shape[axis], 1) + r.choice((0, 0, 3))
        return MemoryDesc(md.shape, md.dtype, strides=strides)
    return md.with_format(tag)


def usual_tags(ndim):
    spatial = "cde"[: ndim - 2]
    return f"ab{spatial}", f"a{spatial}b", f"aB{spatial}8b", f"aB{spatial}16b"


def draw_post_ops(r, dst):
    def operand(name):
        kept = r.randrange(dst.ndim)
        vector = [size if axis == kept else 1 for axis, size in enumerate(dst.shape)]
        md = MemoryDesc(r.choice((stretchable(r, dst.shape), vector, dst.shape)))
        return post_ops.Binary(r.choice(list(BINARY)), draw_layout(r, md) if r.random() < 0.5 else md, name)

    chain = [post_ops.Eltwise(r.choice(list(ELTWISE))), post_ops.Sum(r.choice((1, -0.5))), operand("p"), operand("q")]
    return r.sample(chain, r.randint(1, 3))


def stretchable(r, shape):
    return tuple(r.choice((1, size)) for size in shape)


def draw_problem(r, kind):
    """The forward class of `kind`, and arguments for it whose formats are all open."""
    dtype = r.choice(("f32",) * 7 + ("bf16", "u8", "s8"))
    has_window = kind in ("Convolution", "Deconvolution", "Pooling", "Resampling")
    shape = draw_shape(r, r.randint(3 if has_window else 2, 5))
    src, maybe = MemoryDesc(shape, dtype), lambda: r.random() < 0.5

    def weights(*sizes):
        return MemoryDesc(sizes, "s8" if dtype == "u8" else dtype)

    window = {"strides": r.randint(1, 3), "dilations": r.choice((1, 1, 2)), "padding": r.choice((0, 1, "same"))}
    kernel, channels, axis = r.choices((1, 2, 3), k=len(shape) - 2), r.choice((1, 5, 16, 70)), r.randrange(len(shape))
    normalised = {"scale": maybe(), "shift": maybe(), "use_global_stats": maybe(), "epsilon": 0.1}
    arguments = {"src": src}
    match kind:
        case "InnerProduct":
            arguments |= {"weights": weights(channels, *shape[1:]), "bias": maybe()}
        case "Reorder":
            types = r.choices(("f32", "bf16", "f16", "s32", "s8", "u8"), k=2)
            arguments = {"src": MemoryDesc(shape, types[0]), "dst": MemoryDesc(shape, r.choice(types))}
        case "Matmul":
            arguments |= {"weights": weights(*stretchable(r, shape[:-2]), shape[-1], channels), "bias": maybe()}
        case "Convolution" | "Deconvolution":
            arguments |= {"weights": weights(channels, shape[1], *kernel), "bias": maybe(), **window}
            if r.random() < 0.3:
                arguments |= {"weights": weights(shape[1], 1, *kernel), "groups": shape[1]}
            elif kind == "Convolution" and len(shape) == 4 and dtype == "f32" and maybe():
                arguments |= {"weights": weights(channels, shape[1], 3, 3), "algorithm": "winograd"}
                arguments |= {"strides": 1, "dilations": 1, "padding": r.choice((1, 2))}
        case "Pooling":
            algorithm = r.choice(("max", "avg_include_padding", "avg_exclude_padding"))
            arguments |= {"algorithm": algorithm, "kernel": kernel, "ceil_mode": maybe(), **window}
        case "Lrn":
            arguments |= {"local_size": r.randint(1, 6), "alpha": 0.5, "beta": r.choice((0.75, 1.0))}
        case "BatchNorm" | "LayerNorm":
            arguments |= normalised
        case "GroupNorm":
            arguments |= {"groups": r.choice((1, shape[1])), **normalised}
        case "Eltwise":
            arguments |= {"algorithm": r.choice(("relu", "logistic", "gelu_erf", "exp", "tanh_use_dst_for_bwd"))}
        case "Softmax":
            arguments |= {"axis": axis, "algorithm": r.choice(("accurate", "log"))}
        case "Prelu":
            arguments |= {"weights": MemoryDesc(stretchable(r, shape))}
        case "Resampling":
            dst = MemoryDesc((*shape[:2], *r.choices((1, 4, 9), k=len(kernel))), dtype)
            arguments |= {"dst": dst, "algorithm": r.choice(("nearest", "linear"))}
        case "Shuffle":
            arguments |= {"axis": axis, "group_size": r.choice((1, 2, 4))}
        case "Binary":
            other = MemoryDesc(stretchable(r, shape), dtype)
            arguments = {"src_0": src, "src_1": other, "algorithm": r.choice(list(BINARY))}
        case "Reduction":
            arguments |= {"axis": axis, "algorithm": r.choice(("sum", "max", "mean"))}
        case "Concat":
            arguments = {"srcs": [src, MemoryDesc((*shape[:axis], 5, *shape[axis + 1 :]), dtype)], "axis": axis}
        case "Sum":
            arguments = {"srcs": [src, src, src], "scales": [1.0, 2.0, -1.0]}
        case "Rnn":
            cell, direction = r.choice(list(GATES)), r.choice(("left2right", "right2left", "bidirectional_sum"))
            size = r.choice((1, 5, 16))
            stack = MemoryDesc((r.randint(1, 2), 2 if "bi" in direction else 1, size, GATES[cell], size))
            arguments = {"src_layer": MemoryDesc((r.randint(1, 3), shape[0], size)), "src_iter": maybe()}
            arguments |= {"cell": cell, "direction": direction, "weights_layer": stack, "weights_iter": stack}
    if hasattr(pdlib, f"{kind}PD"):
        return getattr(pdlib, f"{kind}PD"), arguments
    prop_kind = r.choice(("forward_training", "forward_training", "forward_inference"))
    return getattr(pdlib, f"{kind}FwdPD"), arguments | {"prop_kind": prop_kind}


def backward_classes(kind):
    return [getattr(pdlib, name) for name in pdlib.__all__ if name.startswith(f"{kind}Bwd")]


def draw_values(rng, name, md):
    """Values that every kernel takes: small enough for int8 without VNNI, and positive where they must be."""
    if md.data_type == "s32":
        return rng.integers(-(2**31), 2**31, md.shape, np.int32) >> rng.choice((0, 24)).astype(np.int32)
    if md.data_type in ("s8", "u8"):
        return (2 * rng.integers(-2 if md.data_type == "s8" else 0, 3, md.shape)).astype(md.dtype)
    values = rng.standard_normal(md.shape) / (4 if name.startswith("weights") else 1)
    return (np.abs(values) if name == "variance" else values).astype(md.dtype)
