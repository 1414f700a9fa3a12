"""What the planner merges, reorders and reuses, by counting steps."""

import itertools

import numpy as np
import pytest

import pdlib
from pdlib import nn
from pdlib.nn import functional as F
from tests.graph.support import Function, assert_gradients, kinds
from tests.support import assert_close, normal, views

FUSED = {
    "bias": (lambda x, r, w, b: x @ w + b, ["inner_product"]),
    "bias on the left": (lambda x, r, w, b: b + x @ w, ["inner_product"]),
    "activation": (lambda x, r, w, b: F.gelu(x @ w + b), ["inner_product"]),
    "residual": (lambda x, r, w, b: F.relu(x @ w + b + r), ["inner_product"]),
    "through reshapes": (lambda x, r, w, b: np.tanh(x.reshape(2, 4, 16) @ w + b), ["inner_product"]),
    "constant arithmetic": (lambda x, r, w, b: x @ w + (2 * b + w[0]), ["inner_product"]),
    "scaled matmul": (lambda x, r, w, b: x @ r.T * 0.5, ["matmul"]),
    "element-wise chain": (lambda x, r, w, b: F.relu(x * r + x), ["expression"]),
    "a value used twice": (lambda x, r, w, b: (y := x @ w) * F.relu(y), ["inner_product"]),
    "a subtrahend": (lambda x, r, w, b: r - x @ w, ["inner_product"]),
    "an operand that enlarges": (lambda x, r, w, b: x[:1] @ w + r, ["inner_product", "expression"]),
    "unused values": (lambda x, r, w, b: (x @ w, x + r)[1], ["expression"]),
}


class Block(nn.Module):
    def __init__(self, rng, channels=16):
        self.conv, self.norm = nn.Conv2d(channels, channels, 3, padding=1), nn.BatchNorm2d(channels)
        self.norm.load_state_dict({k: rng.uniform(0.5, 2, v.shape) for k, v in self.norm.state_dict().items()})

    def forward(self, x):
        return F.relu(self.norm(self.conv(x)) + x)


def both_plans(function, *inputs):
    """The fused and the unfused plan, which must agree."""
    fused, unfused = (pdlib.compile(function, *inputs, fuse=fuse) for fuse in (True, False))
    assert_close(fused(*inputs), unfused(*inputs))
    return fused, unfused


def assert_steps(plan, expected):
    """`expected`, but for the fusions that the plan says this CPU has no fast kernel for."""
    declined = sum("not fused" in note for step in plan.steps for note in step.notes)
    assert kinds(plan)[0] == expected[0]
    assert len(kinds(plan)) > len(expected) if declined else kinds(plan) == expected


@pytest.mark.parametrize("name", FUSED)
def test_steps(rng, name):
    function, expected = FUSED[name]
    model = Function(function, w=normal(rng, 16, 16), b=normal(rng, 16))
    assert_steps(both_plans(model, normal(rng, 8, 16), normal(rng, 8, 16))[0], expected)


@pytest.mark.parametrize("shape", [(2, 17, 1), (2, 1, 4), (2, 16, 1, 1), (2, 3, 4, 5)])
def test_operands_that_broadcast_along_any_axes(rng, shape):
    conv, x = (nn.Conv1d if len(shape) == 3 else nn.Conv2d)(shape[1], shape[1], 1), normal(rng, *shape)
    y = conv(x)
    for stretched in sorted(set(itertools.product(*((1, size) for size in shape)))):
        z = normal(rng, *stretched)
        plan = pdlib.compile(lambda x, z: (conv(x) * z, (x + x) * z, ((y := conv(x)) + y) * z), x, z)
        assert_close(plan(x, z), [y * z, 2 * x * z, 2 * y * z], name=str(stretched))


def test_a_residual_block_is_one_step(rng):
    fused, unfused = both_plans(Block(rng), normal(rng, 2, 16, 6, 6))
    assert_steps(fused, ["convolution"])
    assert kinds(unfused) == ["convolution", "batch_normalization", "expression", "expression"]


def test_batch_norm_is_not_folded_past_an_activation(rng):
    block = Block(rng)
    fused, _ = both_plans(lambda x: block.norm(F.relu(block.conv(x))), normal(rng, 2, 16, 6, 6))
    assert kinds(fused)[-1] == "batch_normalization"


def test_folded_weights_follow_their_parameters(rng):
    block, x = Block(rng), normal(rng, 2, 16, 6, 6)
    fused, unfused = both_plans(block, x)
    before = fused(x)
    block.norm.running_var = np.full(16, 9)
    assert_close(fused(x), unfused(x))
    assert not np.allclose(fused(x), before)


def test_a_chain_longer_than_onednn_takes_is_split(rng):
    def chain(x):
        x = x * x
        for _ in range(70):
            x = np.tanh(x)
        return x

    fused, unfused = both_plans(chain, normal(rng, 4, 16))
    assert 1 < len(kinds(fused)) < len(kinds(unfused)) == 71


def test_a_residual_in_any_layout_is_left_unchanged(rng):
    conv, x, r = nn.Conv2d(3, 20, 3), normal(rng, 2, 3, 6, 7), normal(rng, 2, 20, 4, 5)
    plan = pdlib.compile(lambda x, r: F.relu(conv(x) + r), x, r)
    for view in [r.copy(), *views(r).values()] * 2:
        assert_close(plan(x, view), np.maximum(conv(x) + r, 0))
        np.testing.assert_array_equal(view, r)


@pytest.mark.parametrize("fuse", [True, False])
def test_relu_keeps_nan_and_infinity(fuse):
    x, one = np.array([[np.nan], [1.5], [-3], [np.inf], [-np.inf]], np.float32), np.ones((1, 1))
    convolved = lambda x: F.conv1d(x[..., None], one[None])  # noqa: E731
    for before in (lambda x: x, lambda x: x @ one, lambda x: x * one, convolved):
        plan = pdlib.compile(lambda x, before=before: F.relu(before(x)), x, fuse=fuse)
        np.testing.assert_array_equal(plan(x).ravel(), [np.nan, 1.5, 0, np.inf, 0])


def test_reorders_and_memory_do_not_grow_with_depth(rng):
    x = normal(rng, 2, 16, 8, 8)
    short, long = (pdlib.compile(nn.Sequential(*(Block(rng) for _ in range(count))), x) for count in (4, 12))
    reorders = [[step.kind for step in plan.steps].count("reorder") for plan in (short, long)]
    assert reorders[0] == reorders[1] <= 2
    assert short._instance.executable.arena_nbytes == long._instance.executable.arena_nbytes <= 3 * x.nbytes


def test_an_expression_overwrites_a_source_that_nothing_reads_later(rng):
    x, weights = normal(rng, 16, 16), normal(rng, 16, 16)

    def expect(function, buffers):
        plan = pdlib.compile(function, x, fuse=False)
        assert_close(plan(x), function(x.astype(np.float64)))
        assert plan._instance.executable.arena_nbytes == buffers * x.nbytes

    expect(lambda x: np.tanh(np.cos(x @ weights)) @ weights, 1)
    expect(lambda x: np.tanh(y := x @ weights) @ y, 2)
    expect(lambda x: ((y := x @ weights) + y.T) @ weights, 2)
    expect(lambda x: ((y := x @ weights) + y[:1]) @ weights, 2)


def test_views_cost_no_steps(rng):
    plan = pdlib.compile(lambda x: np.tanh(x.reshape(6, 4).T.T[2:5]), normal(rng, 24))
    assert [step.kind for step in plan.steps] == ["expression"]
    assert plan._instance.executable.arena_nbytes == 0


def test_explain_and_profile(rng):
    x = normal(rng, 2, 16, 6, 6)
    plan = pdlib.compile(nn.Sequential({"first": Block(rng), "pool": nn.MaxPool2d(2)}), x)
    text = plan.explain()
    for expected in ("first.conv", "batch norm, folded", "relu", "wants", *(step.impl for step in plan.steps)):
        assert expected in text
    assert isinstance(next(step.pd for step in plan.steps if step.name == "first.conv"), pdlib.ConvolutionFwdPD)
    for profile in (plan.profile(repeat=2), plan.profile(x, repeat=1)):
        assert len(profile.seconds) == len(plan.steps)
        assert "first.conv" in repr(profile) and "first.conv" in profile._repr_html_()
    assert repr(plan) == text and "first.conv" in plan._repr_html_()


def test_a_matrix_made_from_parameters_gives_an_inner_product(rng):
    x, dy, arrays = normal(rng, 2, 5, 4), normal(rng, 2, 5, 3), {"w": normal(rng, 4, 3), "s": normal(rng, 3)}
    for function in (lambda x, w, s: x @ (w * s), lambda x, w, s: x @ np.tanh(w * s)):
        model = Function(function, **arrays)
        plan = pdlib.compile(model, x)
        assert kinds(plan)[-1] == "inner_product"
        assert_close(plan(x), function(x, **arrays))
        assert_gradients(rng, lambda given, f=function: f(x, **given), arrays, dy, model.vjp(x)[1](dy)[1])
