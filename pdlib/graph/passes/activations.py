"""Finds activations that are spelled out. Under their names, oneDNN can take them as a product's post-op."""

import math
from collections.abc import Iterator

from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.terms import Term, call, source
from pdlib.graph import ops
from pdlib.graph.node import Node
from pdlib.graph.passes.patterns import matched_values
from pdlib.graph.rewriter import Replacement, Uses
from pdlib.graph.sizes import same

_X = source(0)
_ROOT_2 = math.sqrt(2)


def _halves(gate: Term) -> list[Term]:
    """`x * gate / 2`, in any order."""
    return [_X * gate * 0.5, _X * 0.5 * gate, _X * (gate * 0.5), _X * gate / 2]


def _gelus() -> Iterator[Term]:
    yield _X * call("normal_cdf", _X)
    for argument in (_X / _ROOT_2, _X * (1 / _ROOT_2)):
        erf = call("normal_cdf", argument * _ROOT_2) * 2 - 1
        yield from _halves(erf + 1)


def _tanh_gelus() -> Iterator[Term]:
    cubes = call("pow", _X, 3) * 0.044715, _X * _X * _X * 0.044715, _X * 0.044715 * _X * _X
    for cube in cubes:
        yield from _halves(call("tanh", (_X + cube) * math.sqrt(2 / math.pi)) + 1)


def _hardswishes() -> Iterator[Term]:
    ramp = call("clip", _X + 3, 0, 6)
    yield _X * ramp / 6
    for gate in (call("hardsigmoid", _X), call("clip", _X * (1 / 6) + 0.5, 0, 1), ramp / 6):
        yield _X * gate


_SPELLINGS = {
    "gelu": list(_gelus()),
    "gelu_tanh": list(_tanh_gelus()),
    "silu": [_X * call("sigmoid", _X), _X / (call("exp", -_X) + 1)],
    "hardswish": list(_hardswishes()),
}


def find_activation(node: Node, uses: Uses) -> Replacement:
    """GELU in both forms, SiLU and hardswish."""
    if not isinstance(node.op, Expression) or node.op.results[0].function not in ("mul", "div"):
        return None
    for name, spellings in _SPELLINGS.items():
        for spelling in spellings:
            if (found := matched_values(spelling, node.output)) and same(found[0].shape, node.output.shape):
                return ops.elementwise(name, *found)
    return None
