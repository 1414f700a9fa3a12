"""One step of Adam: the forward pass, the loss, every gradient and the update."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.case import Cases, Contender, Row, Settings, normal
from benchmarks.measure import compare
from benchmarks.models import Layers, Weights, cnn, draw_weights, mlp, twin
from benchmarks.networks import small_transformer
from benchmarks.peers import load_torch
from pdlib import nn
from pdlib.desc.dtypes import Array

# With the usual epsilon, the first step would move a weight whose gradient is rounding noise as far as any other, and
# so would a near tie that max pooling decides the other way.
OPTIONS = {"lr": 1e-2, "eps": 1.0}


def cases(settings: Settings) -> Cases:
    for batch in settings.shapes([64], lambda rng: int(rng.integers(16, 200)), fresh=1):
        yield f"mlp N{batch}", partial(_run, settings, "mlp", mlp, (batch, 784))
        yield f"cnn N{batch // 2}", partial(_run, settings, "cnn", cnn, (batch // 2, 3, 32, 32))
    for shape in settings.shapes([(16, 64)], lambda rng: rng.integers((4, 16), (33, 129)).tolist(), fresh=1):
        yield "transformer N{} T{}".format(*shape), partial(_run, settings, "transformer", small_transformer, shape)
    for shape in settings.shapes(
        [(35, 20, 200)], lambda rng: rng.integers((10, 4, 64), (60, 33, 300)).tolist(), fresh=1
    ):
        yield "lstm T{} N{} C{}".format(*shape), partial(_run, settings, "lstm", partial(_lstm, shape[2]), shape)


def _lstm(size: int, nn: Any) -> Any:
    return nn.LSTM(size, size, num_layers=2)


def _run(settings: Settings, group: str, layers: Layers, shape: tuple[int, ...]) -> Row:
    rng, model = settings.rng(), layers(nn)
    weights, is_sequence = draw_weights(model, rng), group == "lstm"
    x = rng.integers(0, 1000, shape) if group == "transformer" else normal(rng, *shape)
    target = normal(rng, *shape) if is_sequence else rng.integers(0, 10, shape[0])
    contenders = {"pdlib": Contender(_pdlib_step(model, x, target, is_sequence), partial(_outcome, model, weights))}
    if "torch" in settings.peers:
        peer = twin(layers, weights, load_torch()).train()
        contenders["torch"] = Contender(_torch_step(peer, x, target, is_sequence), partial(_outcome, peer, weights))
        if x.ndim == 4:
            last = twin(layers, weights, load_torch()).train().to(memory_format=load_torch().channels_last)
            images = np.moveaxis(np.moveaxis(x, 1, 3).copy(), 3, 1)
            step = _torch_step(last, images, target, is_sequence)
            contenders["torch channels-last"] = Contender(step, partial(_outcome, last, weights))
    # An update is a small difference between rounded weights.
    return compare(settings, contenders, turn=0.3, tolerance=5e-3, group=group)


def _pdlib_step(model: Any, x: Array, target: Array, is_sequence: bool) -> Callable[[], float]:
    optimiser = nn.optim.Adam(model, **OPTIONS)

    def step() -> float:
        y, backward = model.vjp(x)
        loss, dy = nn.functional.mse_loss(y[0], target) if is_sequence else nn.functional.cross_entropy(y, target)
        # PyTorch leaves out the gradient of the input too.
        optimiser.step(backward((dy, None) if is_sequence else dy, input_gradients=False)[1])
        return float(loss)

    return step


def _torch_step(model: Any, x: Array, target: Array, is_sequence: bool) -> Callable[[], float]:
    torch = load_torch()
    optimiser, functional = torch.optim.Adam(model.parameters(), **OPTIONS, fused=True), torch.nn.functional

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
