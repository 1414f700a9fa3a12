"""Each kind and pass through `bind` and `execute`, small and large, beside PyTorch. RNN has its own suite."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import pdlib
from benchmarks.case import Cases, Contender, Row, Settings, normal
from benchmarks.measure import compare
from benchmarks.peers import eager, load_torch
from benchmarks.primitives import Values, bound, executed

SIZES = {"small": (1, 16, 8), "large": (8, 64, 56)}  # batch N, channels C, and the side S of an image


class Kind(NamedTuple):
    """A descriptor, and the same work in PyTorch. Both take the inputs in the order of `shapes`."""

    describe: Callable[..., pdlib.PrimitiveDesc]
    in_torch: Callable[..., Any]  # takes `torch.nn.functional` first
    shapes: Mapping[str, str] = {"src": "NCSS"}
    backward: tuple[Any, ...] = ()


def _family(name: str, in_torch: Callable[..., Any], shapes: Mapping[str, str] = {}, **options: Any) -> Kind:
    """A kind with a `<name>FwdPD` and the backward classes that go with it."""
    backward = tuple(getattr(pdlib, pd) for pd in pdlib.__all__ if pd.startswith(f"{name}Bwd"))
    return Kind(partial(getattr(pdlib, f"{name}FwdPD"), **options), in_torch, {"src": "NCSS", **shapes}, backward)


def _upsample(src: Any, **options: Any) -> pdlib.PrimitiveDesc:
    return pdlib.ResamplingFwdPD(src, (*src.shape[:2], *(2 * size for size in src.shape[2:])), **options)


def _to_nhwc(src: Any) -> pdlib.PrimitiveDesc:
    return pdlib.ReorderPD(pdlib.MemoryDesc.from_array(src), pdlib.MemoryDesc(src.shape, "f32", "nhwc"))


_CONV, _AFFINE, _PAIR = (
    {"weights": "CC33", "bias": "C"},
    {"scale": "C", "shift": "C"},
    {"src_0": "NCSS", "src_1": "NCSS"},
)
KINDS = {
    "inner product": _family(
        "InnerProduct", lambda f, x, w, b: f.linear(x.flatten(1), w.flatten(1), b), {"weights": "CCSS", "bias": "C"}
    ),
    "convolution": _family("Convolution", lambda f, *xs: f.conv2d(*xs, padding=1), _CONV, padding=1),
    "deconvolution": _family(
        "Deconvolution", lambda f, x, w, b: f.conv_transpose2d(x, w.transpose(0, 1), b, padding=1), _CONV, padding=1
    ),
    "max pooling": _family("Pooling", lambda f, x: f.max_pool2d(x, 3, 2, 1), kernel=3, strides=2, padding=1),
    "average pooling": _family(
        "Pooling", lambda f, x: f.avg_pool2d(x, 2), algorithm="avg_include_padding", kernel=2, strides=2
    ),
    "lrn": _family("Lrn", lambda f, x: f.local_response_norm(x, 5, alpha=0.1), alpha=0.1),
    "batch norm": _family("BatchNorm", lambda f, x, *xs: f.batch_norm(x, None, None, *xs, training=True), _AFFINE),
    "layer norm": _family("LayerNorm", lambda f, x, *xs: f.layer_norm(x, x.shape[-1:], *xs), _AFFINE | {"src": "NSSC"}),
    "group norm": _family("GroupNorm", lambda f, x, *xs: f.group_norm(x, 4, *xs), _AFFINE, groups=4),
    "relu": _family("Eltwise", lambda f, x: f.relu(x), algorithm="relu"),
    "gelu": _family("Eltwise", lambda f, x: f.gelu(x), algorithm="gelu_erf"),
    "softmax": _family("Softmax", lambda f, x: f.softmax(x, -1)),
    "prelu": _family("Prelu", lambda f, x, w: f.prelu(x, w.flatten()), {"weights": "1C11"}),
    "shuffle": _family("Shuffle", lambda f, x: f.channel_shuffle(x, x.shape[1] // 4), group_size=4),
    "resampling": Kind(
        partial(_upsample, algorithm="linear"),
        lambda f, x: f.interpolate(x, scale_factor=2, mode="bilinear"),
        backward=(pdlib.ResamplingBwdPD,),
    ),
    "matmul": Kind(pdlib.MatmulPD, lambda f, x, w: x @ w, {"src": "NCSS", "weights": "NCSS"}),
    "binary": Kind(partial(pdlib.BinaryPD, algorithm="mul"), lambda f, x, y: x * y, _PAIR),
    "sum": Kind(lambda **xs: pdlib.SumPD(list(xs.values())), lambda f, x, y: x + y, _PAIR),
    "concat": Kind(
        lambda **xs: pdlib.ConcatPD(list(xs.values()), axis=1), lambda f, *xs: load_torch().cat(xs, 1), _PAIR
    ),
    "reduction": Kind(partial(pdlib.ReductionPD, algorithm="mean", axis=(2, 3)), lambda f, x: x.mean((2, 3), True)),
    "reorder": Kind(_to_nhwc, lambda f, x: x.contiguous(memory_format=load_torch().channels_last)),
}


def cases(settings: Settings) -> Cases:
    for name, kind in KINDS.items():
        for backward in (None, *kind.backward):
            for size in ["large"] if settings.quick else SIZES:
                title = f"{name} {backward._pass_name if backward else 'forward'} {size}"
                yield title, partial(_run, settings, kind, backward, size)


def _run(settings: Settings, kind: Kind, backward: Any, size: str) -> Row:
    rng, sizes = settings.rng(), dict(zip("NCS13", (*SIZES[size], 1, 3), strict=True))
    inputs = {name: normal(rng, *(sizes[letter] for letter in shape)) for name, shape in kind.shapes.items()}
    inference = {"prop_kind": "forward_inference"} if kind.backward and not backward else {}
    pd, results = kind.describe(**inputs, **inference), ["dst"]
    values: dict[str, Any] = dict(inputs)
    if backward:
        saved = pd.create_primitive().execute(**inputs)
        values |= {name: memory if name == "workspace" else np.array(memory) for name, memory in saved.items()}
        values["diff_dst"] = normal(rng, *pd.md("dst").shape)
        pd = backward(pd)
        results = list(pd.outputs)
    contenders = {"pdlib bind": bound(pd, values, results), "pdlib execute": executed(pd, values, results)}
    if "torch" in settings.peers:
        function = partial(kind.in_torch, load_torch().nn.functional)
        contenders["torch"] = (
            _gradients(function, inputs, values, results) if backward else eager(function, *inputs.values())
        )
    return compare(settings, contenders, turn=0.02, group=size)


def _gradients(function: Callable[..., Any], inputs: Values, values: Values, results: list[str]) -> Contender:
    """Autograd on a forward pass that is already recorded, for the gradients in `results` alone."""
    torch = load_torch()
    tensors = {f"diff_{name}": torch.tensor(x, requires_grad=f"diff_{name}" in results) for name, x in inputs.items()}
    output, wanted = function(*tensors.values()), [tensors[name] for name in results]
    diff_dst = torch.from_numpy(values["diff_dst"])
    return Contender(partial(torch.autograd.grad, output, wanted, diff_dst, retain_graph=True))
