"""MiniLM-L6 from token ids to hidden states, through `model(ids, mask)`."""

from functools import partial
from types import ModuleType

import numpy as np

from benchmarks.case import Cases, Contender, Row, Settings
from benchmarks.measure import compare
from benchmarks.models import draw_weights, tensors
from benchmarks.peers import Function, peers
from examples.models.minilm import MiniLM


def cases(settings: Settings) -> Cases:
    shapes = settings.shapes([(1, 128), (1, 16), (8, 64)], lambda rng: rng.integers((1, 8), (5, 200)).tolist(), fresh=1)
    for shape in shapes:
        yield "N{} T{}".format(*shape), partial(_run, settings, *shape)


def _run(settings: Settings, batch: int, length: int) -> Row:
    rng, model = settings.rng(), MiniLM()
    weights, ids = draw_weights(model, rng), rng.integers(0, 30000, (batch, length))
    mask = (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.float32)

    def in_torch(torch: ModuleType) -> Function:
        from benchmarks.torch_networks import minilm

        return partial(minilm, tensors(torch, weights))

    contenders = {"pdlib": Contender(partial(model, ids, mask))}
    flops = 6 * batch * length * (24 * 384**2 + 4 * length * 384)
    return compare(
        settings,
        contenders | peers(settings, in_torch, ids, mask, keep_as=f"minilm-{batch}-{length}"),
        turn=0.25,
        flops=flops,
    )
