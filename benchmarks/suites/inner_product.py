"""Inner product through `bind`, with packed weights."""

from functools import partial
from types import ModuleType

import pdlib
from benchmarks.case import Cases, Contender, Row, Settings, normal
from benchmarks.measure import compare
from benchmarks.peers import Function, peers
from benchmarks.primitives import Values, bound

Sizes = tuple[int, ...]  # rows, inputs, outputs

SHAPES: list[Sizes] = [
    (1, 16, 16),
    (1, 256, 256),
    (1, 1024, 1024),
    (1, 4096, 4096),
    (8, 1024, 1024),
    (32, 784, 512),
    (128, 768, 3072),
    (512, 1024, 1024),
]


def cases(settings: Settings) -> Cases:
    for sizes in settings.shapes(
        SHAPES, lambda rng: (int(2 ** rng.uniform(0, 8)), *rng.integers(32, 2048, 2).tolist())
    ):
        yield "x".join(map(str, sizes)), partial(_run, settings, sizes)


def describe(settings: Settings, sizes: Sizes) -> tuple[pdlib.PrimitiveDesc, Values]:
    """The descriptor, and values for its inputs."""
    rng, (rows, inputs, outputs) = settings.rng(), sizes
    values = {"src": normal(rng, rows, inputs), "weights": normal(rng, outputs, inputs), "bias": normal(rng, outputs)}
    return pdlib.InnerProductFwdPD(values["src"], values["weights"], bias=True, prop_kind="forward_inference"), values


def _run(settings: Settings, sizes: Sizes) -> Row:
    pd, values = describe(settings, sizes)
    x, weights, bias = values.values()

    def linear(torch: ModuleType) -> Function:
        return partial(torch.nn.functional.linear, weight=torch.tensor(weights), bias=torch.tensor(bias))

    contenders = {"pdlib": bound(pd, values)}
    if "numpy" in settings.peers:
        transposed = weights.T.copy()
        contenders["numpy"] = Contender(lambda: x @ transposed + bias)
    return compare(settings, contenders | peers(settings, linear, x), turn=0.06)
