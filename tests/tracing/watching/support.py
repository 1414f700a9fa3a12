"""A model that holds one of everything, and functions of it that are given as source."""

import collections
import dataclasses
import functools
import importlib
import itertools
import logging
import random
import sys
import threading
import types
import weakref

import numpy as np

from pdlib.tracing.watching import Observed

SCALE = 2.0
ACTIVATION = np.tanh
MODULES = ("copy", "datetime", "heapq", "operator", "os", "secrets", "time", "uuid", "warnings")  # see `function_of`
LOG = logging.getLogger(__name__)
settings = sys.modules["watched_settings"] = types.ModuleType("watched_settings")


class Module(Observed):
    def __init__(self, **fields):
        for name, value in fields.items():
            setattr(self, name, value)

    def __call__(self, *arguments):
        return self.forward(*arguments)


@dataclasses.dataclass
class Config:
    scale: float = 1.0
    step: int = 0
    inner: object = None
    shared = 3

    @property
    def doubled(self):
        return 2 * self.scale

    @functools.cached_property
    def cached(self):
        return [self.scale]

    def times(self, x):
        return x * self.scale


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 1.0


def helper(config, factor=1, *, offset=0):
    return config.scale * factor + offset


def same_object(value):
    return value


def first_scale(*configs):
    return configs[0].scale


@functools.lru_cache
def table(n):
    return np.arange(n)


def model():
    class Net(Module):
        rate = 1
        rates = [1]

    settings.SCALE = 1
    config, child = Config(inner=types.SimpleNamespace(scale=0.0)), Module(size=1, config=Config())
    return Net(
        config=config,
        weak=weakref.ref(config),
        weak_child=weakref.ref(child),
        weak_values=weakref.WeakValueDictionary(c=config),
        weak_set=weakref.WeakSet([child]),
        event=threading.Event(),
        record=np.ones(1, [("a", "f4")])[0],
        polynomial=np.poly1d([1.0, 2.0]),
        slotted=Slotted(),
        items=[1, 2],
        nested={"a": [1], "b": 2},
        names={"a"},
        array=np.ones(3),
        history=[],
        local=threading.local(),
        child=child,
        configs=[Config(), Config()],
        counter=itertools.count(),
        counts=collections.defaultdict(int),
        rng=np.random.default_rng(0),
        rngs=[np.random.RandomState(0), random.Random(0)],
        noise=functools.partial(np.random.randn, 2),
        bound=functools.partial(helper, Config()),
    )


def function_of(source, tmp_path, **names):
    """A function of `m`, in a file so that errors can quote it. `|>` starts a new line."""
    path = tmp_path / "user.py"
    path.write_text("def forward(m):\n    " + source.replace(" |> ", "\n    ") + "\n")
    scope = globals() | {name: importlib.import_module(name) for name in MODULES} | names
    exec(compile(path.read_text(), str(path), "exec"), scope)
    return scope["forward"], scope


def is_valid(watch):
    return not watch.is_stale and (watch.check is None or watch.check())
