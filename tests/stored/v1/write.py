"""Wrote the files beside it, with the last pdlib whose pickles have format version 1. Run it with no other."""

import pickle
from pathlib import Path

import numpy as np

import pdlib
from pdlib import nn

rng, expected = np.random.default_rng(0), {}
nn.manual_seed(0)


def save(name, stored, model, x):
    Path(__file__).with_name(f"{name}.pickle").write_bytes(pickle.dumps(stored))
    y = model(x)
    expected.update({f"{name}/x": x, f"{name}/y": y[0] if isinstance(y, tuple) else y})
    expected.update({f"{name}/state/{key}": array for key, array in model.state_dict().items()})


def images():
    return rng.standard_normal((3, 2, 8, 8), np.float32)


def train(optimiser, x, steps):
    for _ in range(steps):
        y, backward = optimiser.model.vjp(x)
        optimiser.step(backward(y)[1])


def seeded():
    return nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 2), nn.Conv1d(2, 2, 2), nn.GRU(2, 2))


expected.update({f"seeded/{key}": array for key, array in seeded().state_dict().items()})

convolutions = [nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(4), nn.PReLU(4), nn.MaxPool2d(2)]
convolutions += [nn.ConvTranspose2d(4, 4, 2, 2), nn.GroupNorm(2, 4), nn.SiLU(), nn.LocalResponseNorm(3)]
convolutions += [nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dropout(0.1)]
head = [nn.Linear(16, 16), nn.GELU("tanh"), nn.LayerNorm(16), nn.Linear(16, 16), nn.Softplus(2), nn.LogSoftmax(-1)]
vision = nn.Sequential(nn.Sequential(*convolutions), nn.Sequential(*head)).configure(winograd=False)
head[3].weight = head[0].weight
head[0].bias.requires_grad = False
vision.table, vision.offsets = np.arange(3.0), nn.Parameter([1.5, 2.5], requires_grad=False)
vision.vjp(images())
save("vision", vision, vision, images())

for name, layer in {"lstm": nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2), "gru": nn.GRU(3, 4)}.items():
    text = nn.Sequential(nn.Embedding(6, 3, padding_idx=0), layer)
    save(name, text, text, rng.integers(0, 6, (5, 2)))

for name, make in {
    "sgd": lambda model: nn.optim.SGD(model, 0.01, momentum=0.9, dampening=0.1, weight_decay=0.1),
    "adam": lambda model: nn.optim.Adam(model, 0.01, (0.8, 0.9), weight_decay=0.1, decoupled_weight_decay=True),
}.items():
    optimiser, x = make(nn.Sequential(nn.Linear(8, 3), nn.Tanh(), nn.Linear(3, 2))), images()[0, 0]
    train(optimiser, x, 3)
    save(name, optimiser, optimiser.model, x)
    train(optimiser, x, 2)
    expected.update({f"{name}/later/{key}": array for key, array in optimiser.model.state_dict().items()})

small = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3))
for name, model, x in [("int8_linear", nn.Linear(8, 4), images()[0, 0]), ("int8_conv", small, images())]:
    quantised = pdlib.quantize(model, x)
    save(name, quantised, quantised, 2 * x)  # beyond the ranges, so that f32 would give other results

np.savez_compressed(Path(__file__).with_name("expected.npz"), **expected)
