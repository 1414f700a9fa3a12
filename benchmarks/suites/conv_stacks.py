"""Four 3x3 convolutions with relu, through `model(x)`."""

from functools import partial

from attrs import evolve
from numpy.random import Generator

from benchmarks.case import Cases, Contender, Row, Settings, normal
from benchmarks.measure import compare
from benchmarks.models import conv_stack, direct, draw_weights, twin
from benchmarks.peers import peers
from benchmarks.primitives import meeting_time
from pdlib import nn

# Batch, channels, and the side of an image.
SHAPES = [(1, 64, 112), (1, 128, 56), (8, 128, 28), (1, 256, 56), (1, 512, 28), (4, 512, 14)]


def _draw(rng: Generator) -> tuple[int, int, int]:
    channels = 16 * int(rng.integers(4, 33))
    side = int(rng.integers(14, min(112, 12000 // channels) + 1))
    return int(rng.integers(1, 5)), channels, side


def cases(settings: Settings) -> Cases:
    for shape in settings.shapes(SHAPES, _draw):
        yield "N{} C{} {}px".format(*shape), partial(_run, settings, *shape)


def _run(settings: Settings, batch: int, channels: int, side: int) -> Row:
    rng, layers = settings.rng(), partial(conv_stack, channels=channels)
    model, x = layers(nn), normal(rng, batch, channels, side, side)
    build = partial(twin, layers, draw_weights(model, rng))
    contenders = {"pdlib": Contender(partial(model, x)), "pdlib direct": Contender(partial(direct(model), x))}
    row = compare(settings, contenders | peers(settings, build, x), turn=0.12, flops=4 * 18 * x.size * channels)
    return evolve(row, notes={"us to meet": meeting_time()})
