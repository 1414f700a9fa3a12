"""Convolutions and attention under `vjp` in bf16."""

import copy
import itertools

import numpy as np
import pytest

from pdlib import nn
from pdlib.nn import functional as F
from pdlib.plan.report import steps_of
from tests.speed.test_bf16 import needs_bf16, rounded
from tests.support import assert_close, normal

pytestmark = needs_bf16


def passes_of(backward):
    plan = backward.plan
    return steps_of(plan.forward), steps_of(plan.backward(plan.template.variant(True, False, False)))


def notes_of(backward, kind):
    return [step.notes[-1] for step in itertools.chain(*passes_of(backward)) if kind in step.kind]


def convolved(x, weights, dy, stride, padding, dilation, groups):
    """The result without a bias and both gradients, in float64. The shape of `dy` says how far the window goes."""
    margins = [(0, 0), (0, 0), *[(padding, padding)] * (x.ndim - 2)]
    padded = np.pad(x, margins)
    y, dx, dw = np.zeros(dy.shape), np.zeros(padded.shape), np.zeros(weights.shape)
    reads, writes = weights.shape[1], len(weights) // groups
    for group, *tap in np.ndindex(groups, *weights.shape[2:]):
        inputs, outputs = (slice(group * count, (group + 1) * count) for count in (reads, writes))
        starts = dilation * np.array(tap)
        pixels = [slice(at, at + size * stride, stride) for at, size in zip(starts, dy.shape[2:], strict=True)]
        seen, matrix = (slice(None), inputs, *pixels), (outputs, slice(None), *tap)
        others = [0, *range(2, x.ndim)]
        y[:, outputs] += np.einsum("ni...,oi->no...", padded[seen], weights[matrix], optimize=True)
        dx[seen] += np.einsum("no...,oi->ni...", dy[:, outputs], weights[matrix], optimize=True)
        dw[matrix] = np.tensordot(dy[:, outputs], padded[seen], (others, others))
    return y, dx[(..., *(slice(padding, padding + size) for size in x.shape[2:]))], dw


def check_layer(rng, layer, x, geometry):
    """Each pass that says "bf16" is exact for rounded factors, and each other one for the factors as they are."""
    y, backward = layer.vjp(x)
    dy = normal(rng, *y.shape)
    dx, gradients = backward(dy)
    is_transposed = "Transpose" in type(layer).__name__
    exact = {}
    for step in itertools.chain(*passes_of(backward)):
        if "convolution" in step.kind:
            src, weights, diff_dst = map(rounded if step.notes[-1] == "bf16" else np.float64, (x, layer.weight, dy))
            if is_transposed:
                diff_src, dst, diff_weights = convolved(diff_dst, weights, src, *geometry)
            else:
                dst, diff_src, diff_weights = convolved(src, weights, diff_dst, *geometry)
            exact[step.pd.prop_kind] = {
                "dst": dst,
                "diff_src": diff_src,
                "diff_weights": diff_weights,
                "diff_dst": diff_dst,
            }
    assert_close(y, exact["forward_training"]["dst"] + layer.bias.reshape(-1, *[1] * (x.ndim - 2)))
    assert_close(dx, exact["backward_data"]["diff_src"])
    assert_close(gradients["weight"], exact["backward_weights"]["diff_weights"])
    assert_close(gradients["bias"], exact["backward_weights"]["diff_dst"].sum((0, *range(2, x.ndim))))


@pytest.mark.parametrize("seed", range(16))
def test_each_pass_rounds_its_factors_and_nothing_else(seed):
    rng = np.random.default_rng(seed)
    rank, groups, stride, dilation = (int(rng.choice(choices)) for choices in ([1, 2, 2, 3], *[[1, 1, 2]] * 3))
    kernel = int(rng.choice([1, 2, 3, 5] if rank < 3 else [1, 2, 3]))
    fewest = max(16, -(-64 // kernel**rank))
    reads, writes = (int(groups * rng.integers(fewest, fewest + 20)) for _ in range(2))
    padding = int(rng.integers(kernel // 2 + 1))
    kind = getattr(nn, f"Conv{rng.choice(['', '', 'Transpose'])}{rank}d")
    layer = kind(reads, writes, kernel, stride, padding, dilation=dilation, groups=groups)
    layer.configure(precision="bf16", winograd=False)
    extent = dilation * (kernel - 1) + 1
    sizes = extent + stride * round(32 ** (1 / rank) + 0.5) + rng.integers(4, size=rank)
    geometry = stride, padding, dilation, groups
    check_layer(rng, layer, normal(rng, 2, reads, *sizes), geometry)
    check_layer(rng, layer, normal(rng, 3, reads, *(sizes - 1)), geometry)


def test_an_image_that_is_narrower_than_the_stride(rng):
    layer = nn.Conv2d(16, 35, 3, 4, 1).configure(precision="bf16")
    for width in (20, 3):  # the first call chooses bf16
        check_layer(rng, layer, normal(rng, 24, 16, 9, width), (4, 1, 1, 1))


@pytest.mark.parametrize("shape", [(9, 32, 48, 48), (70, 32, 2, 1)], ids=["a long sum", "smaller than the kernel"])
def test_extreme_images(rng, shape):
    layer = nn.Conv2d(32, 20, 3, 2, 1).configure(precision="bf16")
    check_layer(rng, layer, normal(rng, 2, 32, 16, 16), (2, 1, 1, 1))
    check_layer(rng, layer, normal(rng, *shape), (2, 1, 1, 1))


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
def test_each_tensor_is_rounded_once_by_the_step_that_makes_it(rng, kind):
    model = nn.Sequential(nn.Tanh(), kind(32, 32, 3, 2, 1), nn.Tanh()).configure(precision="bf16")
    backward = model.vjp(normal(rng, 2, 32, 16, 16))[1]
    assert notes_of(backward, "convolution") == ["bf16"] * 3
    formulas = [
        [step.notes[0] for step in steps if any(md.data_type == "bf16" for md in step.pd.outputs.values())]
        for steps in passes_of(backward)
    ]
    assert [len(found) for found in formulas] == [2, 1]
    assert sum("tanh" in formula for formula in formulas[0]) == 1 and "*" in formulas[1][0]


def test_a_relu_between_convolutions_is_kept_in_bf16_alone(rng):
    model = nn.Sequential(nn.Conv2d(3, 64, 1), nn.ReLU(), nn.Conv2d(64, 64, 1))
    x, dy = normal(rng, 4, 3, 32, 32), normal(rng, 4, 64, 32, 32)
    wide, narrow = (model.configure(precision=precision).vjp(x)[1] for precision in ("f32", "bf16"))
    assert narrow.plan.forward.tape_nbytes < 0.55 * wide.plan.forward.tape_nbytes
    assert_close(narrow(dy)[0], wide(dy)[0], 0.01)


@pytest.mark.parametrize(
    ("layer", "size", "reason"),
    [
        (nn.Conv2d(64, 64, 3, padding=1), 32, "Winograd is faster"),
        (nn.Conv2d(64, 64, 3, padding=1, groups=64), 16, "too few channels"),
        (nn.Conv2d(3, 64, 3, 2), 32, "too few channels"),
        (nn.Conv2d(32, 128, 1), 16, "too few channels"),
        (nn.Conv2d(64, 64, 1), 2, "too few pixels"),
    ],
)
def test_layers_that_would_not_gain_stay_f32(rng, layer, size, reason):
    x = normal(rng, 4, layer.in_channels, size, size)
    y, backward = copy.deepcopy(layer).configure(precision="bf16").vjp(x)
    assert [reason in note for note in notes_of(backward, "convolution")] == [True] * 3
    assert np.array_equal(y, layer.vjp(x)[0])


def test_a_frozen_convolution_and_new_weights(rng):
    model = nn.Sequential(nn.Conv2d(64, 64, 1), nn.Tanh(), nn.Conv2d(64, 64, 1), nn.Conv2d(64, 32, 3, 2))
    model[2].weight.requires_grad = model[3].weight.requires_grad = False
    narrow, x, dy = copy.deepcopy(model).configure(precision="bf16"), normal(rng, 4, 64, 9, 9), normal(rng, 4, 32, 4, 4)
    for _ in range(2):
        (dx, gradients), exact = narrow.vjp(x)[1](dy), model.vjp(x)[1](dy)
        assert_close(dx, exact[0], 0.02)
        assert_close(gradients["0.weight"], exact[1]["0.weight"], 0.02)
        for each in (model, narrow):
            each.load_state_dict({name: -2 * values for name, values in each.state_dict().items()})


class Attend(nn.Module):
    def forward(self, query, key, value, mask):
        return F.scaled_dot_product_attention(query, key, value, mask)


@pytest.mark.parametrize(
    ("width", "note"), [(32, "bf16"), (16, "stays f32: its heads are too narrow to gain in training")]
)
def test_attention(rng, width, note):
    inputs, dy = (*normal(rng, 3, 2, 3, 41, width), normal(rng, 1, 3, 41, 41)), normal(rng, 2, 3, 41, width)
    backward = Attend().configure(precision="bf16").vjp(*inputs)[1]
    assert notes_of(backward, "attention") == [note] * 2
    for gradient, exact in zip(backward(dy)[0], Attend().vjp(*inputs)[1](dy)[0], strict=True):
        assert_close(gradient, exact, 0.02)


class Transformer(nn.Module):
    def __init__(self):
        self.attention, self.norm = nn.MultiheadAttention(64, 2, batch_first=True), nn.LayerNorm(64)
        self.head = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 4))

    def forward(self, x):
        return self.head(self.norm(x + self.attention(x, x, x, need_weights=False)[0])).mean(1)


def cnn():
    first = nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()
    second = nn.Conv2d(32, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU()
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(32 * 4 * 4, 4))


@pytest.mark.parametrize(
    ("build", "shape", "kind"), [(cnn, (3, 8, 8), "convolution"), (Transformer, (9, 64), "attention")]
)
def test_a_network_learns_as_it_does_in_f32(rng, build, shape, kind):
    patterns, labels, model = normal(rng, 4, *shape), rng.integers(4, size=(40, 32)), build()
    batches, losses = patterns[labels] + 2 * normal(rng, *labels.shape, *shape), {}
    for precision in ("f32", "bf16"):
        learner = copy.deepcopy(model).configure(precision=precision)
        optimiser, losses[precision] = nn.optim.Adam(learner, 2e-3), []
        for x, wanted in zip(batches, labels, strict=True):
            y, backward = learner.vjp(x)
            loss, dy = F.cross_entropy(y, wanted)
            optimiser.step(backward(dy, input_gradients=False)[1])
            losses[precision].append(loss)
    assert "bf16" in notes_of(backward, kind)
    assert np.mean(losses["bf16"][-5:]) < losses["bf16"][0] / 3
    np.testing.assert_allclose(losses["bf16"], losses["f32"], atol=0.05)
