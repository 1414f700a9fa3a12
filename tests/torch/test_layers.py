"""Freshly drawn layers beside PyTorch's: values, every gradient, and the state after a training pass."""

import numpy as np
import pytest

from pdlib import nn
from tests.support import assert_close, normal

torch = pytest.importorskip("torch")

RECURRENT = [
    (kind, (5, 6), options | extra, shape)
    for kind, extra in [
        ("RNN", {}),
        ("RNN", {"nonlinearity": "relu"}),
        ("GRU", {}),
        ("LSTM", {}),
        ("LSTM", {"proj_size": 3}),
    ]
    for options, shape in [
        ({}, (4, 3, 5)),
        ({"bias": False}, (4, 5)),
        ({"num_layers": 2, "bidirectional": True, "batch_first": True}, (3, 4, 5)),
    ]
]
ACTIVATIONS = "ReLU ReLU6 LeakyReLU ELU GELU SiLU Mish Sigmoid Tanh Softplus Hardtanh Hardsigmoid Hardswish PReLU"
LAYERS = [
    ("Linear", (7, 5), {}, (3, 7)),
    ("Linear", (7, 5), {"bias": False}, (2, 3, 7)),
    ("Linear", (7, 1), {}, (7,)),
    ("Conv1d", (4, 6, 3), {"stride": 2, "padding": 1}, (2, 4, 11)),
    ("Conv1d", (4, 6, 4), {"padding": "same", "padding_mode": "circular"}, (4, 11)),
    ("Conv2d", (3, 8, 3), {"padding": 1, "padding_mode": "reflect"}, (2, 3, 9, 8)),
    ("Conv2d", (3, 8, 1), {"stride": 2}, (2, 3, 9, 8)),
    ("Conv2d", (4, 6, (3, 2)), {"groups": 2, "dilation": (2, 1), "padding": (1, 2), "bias": False}, (2, 4, 9, 8)),
    ("Conv2d", (16, 16, 3), {"groups": 16, "padding": "same"}, (1, 16, 7, 7)),
    ("Conv2d", (64, 64, 3), {"padding": 1}, (2, 64, 30, 27)),
    ("Conv3d", (2, 3, 2), {"padding": 1, "padding_mode": "replicate"}, (2, 2, 4, 5, 3)),
    ("ConvTranspose1d", (4, 6, 3), {"stride": 3, "output_padding": 2}, (2, 4, 5)),
    ("ConvTranspose2d", (4, 6, 3), {"stride": 2, "padding": 1, "output_padding": 1, "groups": 2}, (2, 4, 5, 4)),
    ("ConvTranspose3d", (2, 3, 2), {"dilation": 2}, (1, 2, 3, 3, 3)),
    ("MaxPool1d", (3,), {"ceil_mode": True}, (2, 4, 11)),
    ("MaxPool2d", (3, 2, 1), {}, (2, 5, 9, 8)),
    ("MaxPool2d", (2, 1), {"dilation": 2}, (5, 9, 8)),
    ("MaxPool3d", (2,), {}, (2, 3, 4, 5, 6)),
    ("AvgPool1d", (2,), {"ceil_mode": True}, (2, 4, 5)),
    ("AvgPool2d", (3, 2, 1), {"ceil_mode": True}, (2, 4, 8, 7)),
    ("AvgPool2d", (3, 2, 1), {"ceil_mode": True, "divisor_override": 5}, (2, 4, 8, 7)),
    ("AvgPool3d", (3, 1, 1), {"count_include_pad": False}, (1, 2, 4, 4, 4)),
    ("AdaptiveAvgPool1d", (4,), {}, (2, 3, 10)),
    ("AdaptiveAvgPool2d", (1,), {}, (2, 3, 7, 7)),
    ("AdaptiveAvgPool2d", ((5, None),), {}, (2, 3, 3, 7)),
    ("AdaptiveAvgPool3d", ((2, 3, 2),), {}, (1, 3, 4, 5, 6)),
    ("BatchNorm1d", (5,), {}, (6, 5)),
    ("BatchNorm1d", (5,), {"affine": False, "momentum": None}, (3, 5, 4)),
    ("BatchNorm2d", (20,), {}, (3, 20, 4, 5)),
    ("BatchNorm3d", (3,), {"track_running_stats": False}, (2, 3, 2, 3, 4)),
    ("LayerNorm", (9,), {}, (2, 3, 9)),
    ("LayerNorm", ((3, 9),), {"bias": False}, (2, 3, 9)),
    ("RMSNorm", (9,), {}, (2, 3, 9)),
    ("RMSNorm", ((3, 9), 0.5, False), {}, (2, 3, 9)),
    ("InstanceNorm1d", (3,), {}, (3, 7)),
    ("InstanceNorm2d", (3,), {"affine": True, "track_running_stats": True}, (2, 3, 4, 5)),
    ("InstanceNorm3d", (3,), {"affine": True}, (2, 3, 2, 3, 4)),
    ("Upsample", (), {"scale_factor": 2}, (2, 3, 4, 5)),
    ("Upsample", ((7, 9),), {"mode": "bilinear"}, (2, 3, 4, 5)),
    ("GroupNorm", (2, 6), {}, (3, 6, 4, 5)),
    ("LocalResponseNorm", (5,), {"alpha": 0.5}, (2, 16, 4, 4)),
    ("LocalResponseNorm", (2,), {"alpha": 0.5, "beta": 0.6}, (2, 7, 4)),
    ("Softmax", (1,), {}, (2, 5, 3)),
    ("LogSoftmax", (-1,), {}, (4, 5)),
    ("GELU", ("tanh",), {}, (4, 5)),
    ("PReLU", (5,), {}, (2, 5, 3)),
    ("Flatten", (), {}, (2, 3, 4)),
    *((name, (), {}, (3, 21)) for name in ACTIVATIONS.split()),
    *RECURRENT,
]
each_layer = pytest.mark.parametrize(("kind", "arguments", "options", "shape"), LAYERS, ids=str)
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:LSTM with projections")


def twins(rng, build):
    """The same model in both libraries, with weights that are neither zeros nor ones."""
    ours, theirs = build(nn), build(torch.nn).double()
    assert {k: v.shape for k, v in ours.state_dict().items()} == {k: v.shape for k, v in theirs.state_dict().items()}
    state = {
        key: value
        if "batches" in key
        else value * rng.uniform(0.5, 1.5, value.shape) + rng.uniform(0, 0.02, value.shape)
        for key, value in ours.state_dict().items()
    }
    ours.load_state_dict(state)
    theirs.load_state_dict({key: torch.tensor(value) for key, value in ours.state_dict().items()})
    return ours, theirs


def leaves(tree):
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, tuple) else [tree]


def mapped(function, tree):
    return tuple(mapped(function, item) for item in tree) if isinstance(tree, tuple) else function(tree)


def as_tensor(array):
    return (
        torch.tensor(array, dtype=torch.float64, requires_grad=True) if array.dtype.kind == "f" else torch.tensor(array)
    )


def compare(rng, ours, theirs, *inputs, call=None, **options):
    call, tensors = call or theirs, mapped(as_tensor, inputs)
    theirs.eval()
    for actual, expected in zip(leaves(ours(*inputs, **options)), leaves(call(*tensors)), strict=True):
        assert_close(actual, expected.detach(), name="inference")
    theirs.train()
    (y, backward), reference = ours.vjp(*inputs, **options), call(*tensors)
    dy = mapped(lambda value: normal(rng, *value.shape), y)
    dx, grads = backward(dy)
    torch.autograd.backward(leaves(reference), [torch.tensor(value).double() for value in leaves(dy)])
    for actual, expected in zip(leaves(y), leaves(reference), strict=True):
        assert_close(actual, expected.detach(), name="training")
    for actual, tensor in zip(leaves(dx), leaves(tensors), strict=True):
        if tensor.requires_grad:
            assert_close(actual, tensor.grad, 1e-4, "dx")
    assert list(grads) == [name for name, _ in theirs.named_parameters()]
    for name, parameter in theirs.named_parameters():
        assert_close(grads[name], parameter.grad, 1e-4, name)
    for name, value in theirs.state_dict().items():
        assert_close(ours.state_dict()[name], value, name=name)


@each_layer
def test_layer(rng, kind, arguments, options, shape):
    ours, theirs = twins(rng, lambda library: getattr(library, kind)(*arguments, **options))
    compare(rng, ours, theirs, 3 * normal(rng, *shape))


@each_layer
def test_nan_comes_out_where_pytorch_gives_it(rng, kind, arguments, options, shape):
    ours, theirs = twins(rng, lambda library: getattr(library, kind)(*arguments, **options))
    x = normal(rng, *shape)
    x.flat[x.size // 3] = np.nan
    for actual, expected in zip(leaves(ours(x)), leaves(theirs.eval()(as_tensor(x))), strict=True):
        assert_close(actual, expected.detach())


@pytest.mark.parametrize(("kind", "arguments", "options", "shape"), RECURRENT[2::3], ids=str)
@pytest.mark.parametrize("lengths", [None, [4, 1, 3]])
def test_states_and_lengths(rng, kind, arguments, options, shape, lengths):
    ours, theirs = twins(rng, lambda library: getattr(library, kind)(*arguments, **options))
    x, h = normal(rng, *shape), normal(rng, 4, 3, options.get("proj_size", 6))
    states = (h, normal(rng, 4, 3, 6)) if kind == "LSTM" else h

    def packed(x, states):
        y, last = theirs(torch.nn.utils.rnn.pack_padded_sequence(x, lengths, True, False), states)
        return torch.nn.utils.rnn.pad_packed_sequence(y, True)[0], last

    if lengths:
        x[1, 1:] = np.nan
    compare(rng, ours, theirs, x, states, call=lengths and packed, lengths=lengths)


@pytest.mark.parametrize("padding_idx", [None, 2])
def test_embedding(rng, padding_idx):
    ours, theirs = twins(rng, lambda library: library.Embedding(6, 4, padding_idx))
    compare(rng, ours, theirs, rng.integers(0, 6, (5, 7)))


def residual_network(library):
    class Block(library.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = library.Conv2d(8, 8, 3, padding=1, bias=False), library.BatchNorm2d(8)
            self.act = library.ReLU()

        def forward(self, x):
            return self.act(self.norm(self.conv(x)) + x)

    stem = library.Conv2d(3, 8, 3), library.ReLU(), library.MaxPool2d(2)
    head = library.AdaptiveAvgPool2d(2), library.Flatten(), library.Linear(32, 9), library.Tanh(), library.Linear(9, 4)
    return library.Sequential(*stem, Block(), Block(), *head)


def attention_network(library):
    class Attention(library.Module):
        def __init__(self):
            super().__init__()
            self.qkv, self.out, self.norm = library.Linear(8, 24), library.Linear(8, 8), library.LayerNorm(8)

        def forward(self, x, mask):
            q, k, v = (self.qkv(x)[..., at : at + 8].reshape(2, 5, 2, 4).swapaxes(1, 2) for at in (0, 8, 16))
            mixed = library.functional.scaled_dot_product_attention(q, k, v, mask)
            y = self.norm(library.functional.gelu(self.out(mixed.swapaxes(1, 2).reshape(2, 5, 8))) + x)
            return (y / (2 + y * y).sum(-1)[..., None]).mean(1) - y[:, 0]

    return Attention()


def test_residual_network(rng):
    compare(rng, *twins(rng, residual_network), normal(rng, 4, 3, 14, 14))


@pytest.mark.parametrize("mask_type", [bool, np.float32])
def test_attention(rng, mask_type):
    mask = rng.random((2, 1, 5, 5)) < 0.7
    mask[0, 0, 1] = False
    mask = mask if mask_type is bool else np.where(mask, normal(rng, 2, 1, 5, 5), -np.inf).astype(np.float32)
    compare(rng, *twins(rng, attention_network), normal(rng, 2, 5, 8), mask)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.01}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("SGD", {"maximize": True, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("Adam", {"amsgrad": True, "betas": (0.5, 0.5), "maximize": True}),
        ("Adam", {}),
        ("Adam", {"betas": (0.8, 0.9), "weight_decay": 0.1}),
        ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ],
    ids=str,
)
def test_optimiser(rng, kind, options):
    ours, theirs = twins(rng, lambda library: library.Linear(5, 3))
    optimiser = getattr(nn.optim, kind)(ours, lr=0.1, **options)
    reference = getattr(torch.optim, kind)(theirs.parameters(), lr=0.1, **options)
    for _ in range(4):
        grads = {name: normal(rng, *parameter.shape) for name, parameter in theirs.named_parameters()}
        for name, parameter in theirs.named_parameters():
            parameter.grad = torch.tensor(grads[name]).double()
        optimiser.step(grads)
        reference.step()
        optimiser.lr = reference.param_groups[0]["lr"] = optimiser.lr * 0.8
    for name, value in theirs.state_dict().items():
        assert_close(ours.state_dict()[name], value, name=name)
