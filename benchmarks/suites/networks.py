"""Well-known networks with random weights, at batch 1, through `model(x)`."""

from functools import partial

from benchmarks.case import Cases, Contender, Row, Settings
from benchmarks.measure import compare
from benchmarks.models import draw_weights, twin
from benchmarks.networks import NETWORKS
from benchmarks.peers import peers
from pdlib import nn


def cases(settings: Settings) -> Cases:
    for name in NETWORKS:
        yield name, partial(_run, settings, name)


def _run(settings: Settings, name: str) -> Row:
    network = NETWORKS[name]
    model, x = network.build(nn), network.draw_input(settings.rng())
    build = partial(twin, network.build, draw_weights(model, settings.rng()))
    contenders = {"pdlib": Contender(partial(model, x))} | peers(settings, build, x, keep_as=name)
    return compare(settings, contenders, turn=0.3 if network.flops > 2e10 else 0.12, flops=network.flops)
