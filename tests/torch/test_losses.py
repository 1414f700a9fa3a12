"""Losses and clipping beside PyTorch's."""

import numpy as np
import pytest

from pdlib import nn
from pdlib.nn import functional as F
from tests.support import assert_close, normal
from tests.torch.test_layers import as_tensor, torch


def compare_loss(name, x, target, **options):
    """Outside a trace, and as a module under `vjp`."""
    tensors = {key: as_tensor(at).detach() if isinstance(at, np.ndarray) else at for key, at in options.items()}
    expected = getattr(torch.nn, name)(**tensors)(tensor := as_tensor(x), of_target := as_tensor(np.asarray(target)))
    expected.sum().backward()
    module = getattr(nn, name)(**options)
    traced, backward = module.vjp(x, np.asarray(target))
    (dx, d_target), _ = backward(np.ones(traced.shape))
    for loss, gradient in (module(x, target), (traced, dx)):
        assert_close(loss, expected.detach())
        assert_close(gradient, tensor.grad)
    if of_target.requires_grad:
        assert_close(d_target, of_target.grad)


@pytest.mark.parametrize(
    "options",
    [{}, {"ignore_index": 1, "label_smoothing": 0.1, "weight": np.arange(1.0, 5)}, {"reduction": "none"}],
    ids=str,
)
@pytest.mark.parametrize("shape", [(6, 4), (3, 4, 5), (4,)])
def test_cross_entropy(rng, shape, options):
    labels = rng.integers(0, 4, shape[:1] + shape[2:]) if len(shape) > 1 else 2
    compare_loss("CrossEntropyLoss", 5 * normal(rng, *shape), labels, **options)


def test_cross_entropy_with_probabilities(rng):
    compare_loss("CrossEntropyLoss", normal(rng, 3, 4), rng.random((3, 4)), weight=rng.random(4), label_smoothing=0.2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MSELoss", {"reduction": "sum"}),
        ("L1Loss", {}),
        ("BCELoss", {"weight": np.arange(4.0)}),
        ("BCEWithLogitsLoss", {"pos_weight": np.arange(4.0), "weight": np.full((3, 1), 2.0), "reduction": "none"}),
    ],
    ids=str,
)
def test_losses_by_element(rng, name, options):
    compare_loss(name, rng.random((3, 4)), rng.random((3, 4)), **options)


def test_binary_cross_entropy_at_the_ends():
    p, target = np.array([0.0, 0, 1, 1]), np.array([0.0, 1, 0, 1])
    expected = torch.nn.functional.binary_cross_entropy(tensor := as_tensor(p), torch.tensor(target))
    expected.backward()
    for actual, wanted in zip(F.binary_cross_entropy(p, target), (expected.detach(), tensor.grad), strict=True):
        assert_close(actual, wanted)


@pytest.mark.parametrize(("limit", "order"), [(1, 2), (100, 2), (1, 1), (0.5, np.inf), (1, 3)])
def test_clipping(rng, limit, order):
    grads = {"a": normal(rng, 3, 5), "b": normal(rng, 7), "c": normal(rng)}
    tensors = [as_tensor(gradient) for gradient in grads.values()]
    for tensor in tensors:
        tensor.grad = tensor.detach().clone()
    assert_close(nn.utils.clip_grad_norm_(grads, limit, order), torch.nn.utils.clip_grad_norm_(tensors, limit, order))
    for gradient, tensor in zip(grads.values(), tensors, strict=True):
        assert_close(gradient, tensor.grad)
