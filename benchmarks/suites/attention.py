"""Scaled dot-product attention alone, causal and not, through `model(query, key, value)`."""

from functools import partial
from types import ModuleType
from typing import Any

from numpy.random import Generator

from benchmarks.case import Cases, Contender, Row, Settings, normal
from benchmarks.measure import compare
from benchmarks.networks import module
from benchmarks.peers import onnxruntime_contender, peers
from pdlib import nn
from pdlib.desc.dtypes import Array

Shape = tuple[int, ...]  # batch, heads, tokens, and the size of a head

SHAPES: list[Shape] = [(8, 12, 64, 32), (1, 12, 128, 64), (1, 12, 512, 64), (1, 8, 2048, 64)]


def _draw(rng: Generator) -> Shape:
    return *rng.integers((1, 4), (3, 13)).tolist(), int(2 ** rng.uniform(6, 10.5)), 16 * int(rng.integers(2, 7))


def cases(settings: Settings) -> Cases:
    for shape in settings.shapes(SHAPES, _draw, fresh=1):
        for kind in ("full", "causal"):
            yield "N{} H{} T{} D{} ".format(*shape) + kind, partial(_run, settings, shape, kind == "causal")


def _fused_in_onnxruntime(inputs: list[Array], is_causal: bool) -> Contender:
    """ONNX Runtime's own attention operator, on inputs that are laid out for it off the clock."""
    from onnx import TensorProto, helper

    batch, heads, tokens, size = inputs[0].shape
    merged = [x.swapaxes(1, 2).reshape(batch, tokens, -1).copy() for x in inputs]
    node = helper.make_node(
        "MultiHeadAttention", "qkv", "y", domain="com.microsoft", num_heads=heads, unidirectional=int(is_causal)
    )
    *given, result = (helper.make_tensor_value_info(name, TensorProto.FLOAT, merged[0].shape) for name in "qkvy")
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "attention", given, [result])
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    call = onnxruntime_contender(model, merged).call
    return Contender(call, lambda results: results[0].reshape(batch, tokens, heads, size).swapaxes(1, 2))


def _run(settings: Settings, shape: Shape, is_causal: bool) -> Row:
    def layer(nn: ModuleType) -> Any:
        return module(nn, lambda _, *inputs: nn.functional.scaled_dot_product_attention(*inputs, is_causal=is_causal))

    rng, (batch, heads, tokens, size) = settings.rng(), shape
    inputs = [normal(rng, *shape) for _ in range(3)]
    contenders = {"pdlib": Contender(partial(layer(nn), *inputs))}
    if "onnxruntime" in settings.peers:
        contenders["onnxruntime fused"] = _fused_in_onnxruntime(inputs, is_causal)
    contenders |= peers(settings, lambda torch: layer(torch.nn), *inputs)
    pairs = tokens * (tokens + 1) // 2 if is_causal else tokens**2
    return compare(settings, contenders, turn=0.08, flops=4 * batch * heads * pairs * size)
