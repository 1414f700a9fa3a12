"""Each rule alone, by the equations that it leaves."""

import numpy as np
import pytest

from pdlib import nn
from pdlib.graph.passes import simplify
from pdlib.graph.passes.expressions import fuse_expressions
from pdlib.graph.passes.fold import fold_constants
from pdlib.graph.passes.products import add_as_bias, fold_batch_norm, fuse_epilogues
from pdlib.graph.printer import equations
from pdlib.graph.rewriter import rewrite
from pdlib.graph.sizes import Symbols
from pdlib.graph.trace import Trace, tracing
from pdlib.nn import functional as F
from pdlib.tracing.recording import record
from pdlib.tracing.tree import call_signature

W, B = nn.Parameter(np.ones((4, 4))), nn.Parameter(np.ones(4))


def printed(function, change=list):
    """The graph of a function of one (3, 4) array, after `change`."""
    trace = Trace(symbols=Symbols([3, 4]))
    recording = record(function, call_signature((np.ones((3, 4)),), {})[0], trace)
    with tracing(trace):
        return equations(recording.inputs, change(recording.outputs))


def right_sides(function, *rules, change=list):
    text = printed(function, lambda roots: change(rewrite(roots, *rules)))
    return [line.partition(" = ")[2] for line in text.splitlines()[1:-1] if not line.endswith("= constant")]


def test_a_graph_prints_as_equations():
    assert printed(lambda x: np.tanh(F.linear(x, W)).sum(0) / x.shape[0]).splitlines() == [
        "graph(x0: f32[s0,4])",
        "  c0: f32[4,4] = constant",
        "  v0: f32[s0,4] = inner_product(x0, c0)",
        "  v1: f32[s0,4] = tanh(v0)",
        "  v2: f32[1,4] = sum(v1) over axes (0,)",
        "  v3: f32[4] = reshape(v2)",
        "  v4: s64[] = s0",
        "  v5: s64[1] = reshape(v4)",
        "  v6: f32[4] = v3 / f32(v5)",
        "  return v6",
    ]


def test_views_merge():
    def function(x):
        return x.reshape(-1).reshape(-1, 2).detach().T.T

    assert right_sides(function, simplify.merge_views) == ["reshape(x0)"]
    assert right_sides(lambda x: x.reshape(-1).reshape(x.shape), simplify.merge_views) == []


def test_common_subexpressions_are_shared_and_random_numbers_are_not():
    assert right_sides(lambda x: np.exp(x) + np.exp(x), simplify.common_subexpressions()) == ["exp(x0)", "v0 + v0"]
    assert len(right_sides(lambda x: F.rand_like(x) - F.rand_like(x), simplify.common_subexpressions())) == 3


def test_constants_fold_unless_they_change_at_every_step_or_would_grow():
    assert right_sides(lambda x: x + np.exp(W)[0], fold_constants()) == ["x0 + c0"]
    assert len(right_sides(lambda x: x + np.exp(W)[0], fold_constants({W}))) > 1
    assert len(right_sides(lambda x: np.broadcast_to(B[None], (1000, 4)), fold_constants())) == 1


def test_an_added_constant_becomes_the_bias():
    assert right_sides(lambda x: B + F.linear(x, W), fold_constants(), add_as_bias) == ["inner_product(x0, c0, c1)"]
    assert len(right_sides(lambda x: x + F.linear(x, W), fold_constants(), add_as_bias)) == 2


def test_batch_norm_moves_into_a_product_that_has_no_other_reader():
    def normalised(y):
        return F.batch_norm(y, B, B)

    assert right_sides(lambda x: normalised(F.linear(x, W)), fold_batch_norm) == ["inner_product(x0, c0, c1)"]
    assert len(right_sides(lambda x: (normalised(y := F.linear(x, W)), y), fold_batch_norm)) == 2


def test_an_expression_becomes_the_epilogue():
    assert right_sides(lambda x: x - F.linear(x, W), fuse_epilogues()) == ["x0 - inner_product(x0, c0)"]
    assert len(right_sides(lambda x: x - F.linear(x, W), fuse_epilogues({"inner_product"}))) == 2


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: np.tanh(x * 2) + x, ["tanh((x0 * 2)) + x0"]),
        (lambda x: x / np.sqrt((x * x).mean(1, keepdims=True)), ["x0 / sqrt(mean((x0 * x0))) over axes (1,)"]),
        (lambda x: (y := np.exp(x), y + 1), ["exp(x0), exp(x0) + 1"]),
        (lambda x: x.sum(0, keepdims=True).max(1, keepdims=True), ["sum(x0) over axes (0,)", "max(v0) over axes (1,)"]),
        # The product stands between the two, so one step for both would wait for itself.
        (lambda x: (y := np.exp(x)) + F.linear(y, W), ["exp(x0)", "inner_product(v0, c0)", "v0 + v1"]),
    ],
)
def test_expressions_fuse(function, expected):
    assert right_sides(function, change=fuse_expressions) == expected


def test_what_a_rule_answers_goes_on_to_the_later_rules():
    found = right_sides(lambda x: x * np.exp(B) + x * np.exp(B), fold_constants(), simplify.common_subexpressions())
    assert found == ["x0 * c0", "v0 + v0"]
