"""What pdlib adds to a call, to the start of a program, and to NumPy's work in the same loop."""

import compileall
from functools import partial
from statistics import median

from attrs import evolve

import pdlib
from benchmarks import probes
from benchmarks.case import Cases, Contender, Row, Settings, normal
from benchmarks.measure import compare
from benchmarks.models import draw_weights, twin
from benchmarks.peers import peers
from benchmarks.primitives import Values, bound, executed, raw
from benchmarks.suites import inner_product, rnn
from pdlib import PrimitiveDesc, nn


def cases(settings: Settings) -> Cases:
    for size in (16, 256):
        yield f"inner product 1x{size}x{size}", partial(_inner_product, settings, size)
    for steps, size in ((1, 128), (50, 256)):
        yield f"lstm T{steps} N1 C{size}", partial(_lstm, settings, steps, size)
    yield "nn.Linear(16, 16)", partial(_layer, settings)
    yield "import and first call", partial(_start_up, settings)
    for first in ("numpy", "pdlib"):
        yield f"beside NumPy, {first} imported first", partial(_beside_numpy, first)


def _inner_product(settings: Settings, size: int) -> Row:
    return _over_raw(settings, *inner_product.describe(settings, (1, size, size)), "dst")


def _lstm(settings: Settings, steps: int, size: int) -> Row:
    rng = settings.rng()
    inputs = [normal(rng, length, 1, size) for length in (steps, 1, 1)]
    return _over_raw(settings, *rnn.describe("LSTM", draw_weights(nn.LSTM(size, size), rng), inputs), "dst_layer")


def _over_raw(settings: Settings, pd: PrimitiveDesc, values: Values, result: str) -> Row:
    step = bound(pd, values, [result])
    ways = {"pdlib raw C": raw(step), "pdlib bind": step, "pdlib execute": executed(pd, values, [result])}
    row = compare(settings, ways, turn=0.2, group=None)
    extra = {way: 1e6 * (row.values[f"pdlib {way}"] - row.values["pdlib raw C"]) for way in ("bind", "execute")}
    return evolve(row, notes={f"us added by {way}": value for way, value in extra.items()})


def _layer(settings: Settings) -> Row:
    rng, layer = settings.rng(), nn.Linear(16, 16)
    x, build = normal(rng, 1, 16), partial(twin, lambda nn: nn.Linear(16, 16), draw_weights(layer, rng))
    return compare(settings, {"pdlib": Contender(partial(layer, x))} | peers(settings, build, x), group=None)


def _start_up(settings: Settings) -> Row:
    compileall.compile_dir(pdlib.__path__[0], quiet=1)  # as pip has done for PyTorch, but not for a checkout
    libraries = ["pdlib", *{"torch"}.intersection(settings.peers)]
    rounds = [[probes.isolated(probes.start_up, name) for name in libraries] for _ in range(settings.rounds)]
    return Row(dict(zip(libraries, map(median, zip(*rounds, strict=True)), strict=True)), group=None)


def _beside_numpy(first: str) -> Row:
    in_turn, apart = probes.isolated(probes.alternate_with_numpy, first)
    return Row({"each alone": apart, "in turn": in_turn}, group=None)
