"""One step of SGD: the forward pass, the loss, every gradient and the update."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.case import Cases, Contender, Row, Settings, normal
from benchmarks.measure import compare
from benchmarks.models import Layers, Weights, cnn, draw_weights, mlp, twin
from benchmarks.peers import load_torch
from pdlib import nn
from pdlib.desc.dtypes import Array

RATE = 0.01


def cases(settings: Settings) -> Cases:
    for batch in settings.shapes([64], lambda rng: int(rng.integers(16, 200)), fresh=1):
        yield f"mlp N{batch}", partial(_run, settings, "mlp", mlp, (batch, 784))
        yield f"cnn N{batch // 2}", partial(_run, settings, "cnn", cnn, (batch // 2, 3, 32, 32))
    for shape in settings.shapes(
        [(35, 20, 200)], lambda rng: rng.integers((10, 4, 64), (60, 33, 300)).tolist(), fresh=1
    ):
        yield "lstm T{} N{} C{}".format(*shape), partial(_run, settings, "lstm", partial(_lstm, shape[2]), shape)


def _lstm(size: int, nn: Any) -> Any:
    return nn.LSTM(size, size, num_layers=2)


def _run(settings: Settings, group: str, layers: Layers, shape: tuple[int, ...]) -> Row:
    rng, model = settings.rng(), layers(nn)
    weights, x, is_sequence = draw_weights(model, rng), normal(rng, *shape), group == "lstm"
    target = normal(rng, *shape) if is_sequence else rng.integers(0, 10, shape[0])
    contenders = {"pdlib": Contender(_pdlib_step(model, x, target, is_sequence), partial(_outcome, model, weights))}
    if "torch" in settings.peers:
        peer = twin(layers, weights, load_torch()).train()
        contenders["torch"] = Contender(_torch_step(peer, x, target, is_sequence), partial(_outcome, peer, weights))
    # An update is a small difference between rounded weights.
    return compare(settings, contenders, turn=0.3, tolerance=5e-3, group=group)


def _pdlib_step(model: Any, x: Array, target: Array, is_sequence: bool) -> Callable[[], float]:
    optimiser = nn.optim.SGD(model, lr=RATE)

    def step() -> float:
        y, backward = model.vjp(x)
        loss, dy = nn.functional.mse_loss(y[0], target) if is_sequence else nn.functional.cross_entropy(y, target)
        # PyTorch leaves out the gradient of the input too.
        optimiser.step(backward((dy, None) if is_sequence else dy, input_gradients=False)[1])
        return float(loss)

    return step


def _torch_step(model: Any, x: Array, target: Array, is_sequence: bool) -> Callable[[], float]:
    torch = load_torch()
    optimiser, functional = torch.optim.SGD(model.parameters(), lr=RATE), torch.nn.functional

    def step() -> float:
        optimiser.zero_grad()
        y, wanted = model(torch.from_numpy(x)), torch.from_numpy(target)
        loss = functional.mse_loss(y[0], wanted) if is_sequence else functional.cross_entropy(y, wanted)
        loss.backward()
        optimiser.step()
        return float(loss.item())

    return step


def _outcome(model: Any, before: Weights, loss: float) -> tuple[float, Array]:
    """The loss, and how far each parameter moved."""
    after, parameters = model.state_dict(), [name for name in before if "weight" in name or "bias" in name]
    return loss, np.concatenate([np.ravel(np.asarray(after[name]) - before[name]) for name in parameters])
