"""The small models, written once for `pdlib.nn` and `torch.nn`, and weights for any model."""

import copy
import itertools
import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.case import normal
from pdlib.desc.dtypes import Array

Weights = Mapping[str, Array]
Layers = Callable[[ModuleType], Any]  # from either `nn` to a model

MLP_SIZES = (784, 512, 256, 10)


def mlp(nn: ModuleType, sizes: tuple[int, ...] = MLP_SIZES) -> Any:
    """Linear layers with a relu between them."""
    layers = [layer for pair in itertools.pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def conv_stack(nn: ModuleType, channels: int, depth: int = 4) -> Any:
    """3x3 convolutions, each with a relu."""
    pairs = ((nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU()) for _ in range(depth))
    return nn.Sequential(*itertools.chain(*pairs))


def cnn(nn: ModuleType) -> Any:
    """A classifier of 3x32x32 images."""
    layers = []
    for pair in itertools.pairwise((3, 32, 64)):
        layers += [nn.Conv2d(*pair, 3, padding=1), nn.BatchNorm2d(pair[1]), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 8 * 8, 10))


def draw_weights(model: Any, rng: Generator) -> Weights:
    """Load a pdlib model with values that keep its activations near 1, and return them."""

    def draw(name: str, old: Array) -> Array:
        if old.dtype != np.float32:
            return np.array(old)
        if old.ndim > 1:
            return normal(rng, *old.shape) / math.sqrt(math.prod(old.shape[1:]))
        return normal(rng, *old.shape) / 10 + np.float32(name.endswith(("weight", "running_var")))

    weights = {name: draw(name, old) for name, old in model.state_dict().items()}
    model.load_state_dict(weights)
    return weights


def tensors(torch: ModuleType, weights: Weights) -> dict[str, Any]:
    """Copies of `weights` for PyTorch."""
    return {name: torch.tensor(array) for name, array in weights.items()}


def twin(layers: Layers, weights: Weights, torch: ModuleType) -> Any:
    """The same model in PyTorch, set for inference."""
    model = layers(torch.nn)
    model.load_state_dict(tensors(torch, weights))
    return model.eval()


def direct(model: Any) -> Any:
    """A copy of a pdlib model with Winograd switched off."""
    model = copy.deepcopy(model)
    model.configure(winograd=False)
    return model
