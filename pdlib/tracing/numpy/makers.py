"""Functions that make an array from sizes.

NumPy lets a traced array take over `np.zeros_like(x)`, but has no such protocol for `np.arange(x.shape[1])`, which
would bind the graph to one length. So while a trace runs, these few functions are wrapped. A wrapper calls NumPy's own
function unless it is given a symbolic size.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import numpy as np

from pdlib.desc.array_ops import terms
from pdlib.graph import ops
from pdlib.graph.constants import replacing
from pdlib.graph.node import Value
from pdlib.graph.ops.views import checked_size
from pdlib.graph.sizes import Symbolic
from pdlib.graph.trace import current
from pdlib.tracing.numpy.elementwise import astype, graph_type
from pdlib.tracing.size import size_of, sizes_of
from pdlib.tracing.traced import Traced, value_of


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Value:
    sizes = tuple(checked_size("shape", size) for size in sizes_of(shape))
    if isinstance(fill_value, float | np.floating) or type(fill_value) in (bool, int):
        number = np.array(fill_value, dtype)
        return ops.filled(sizes, number.item(), graph_type(number.dtype))
    return ops.broadcast_to(value_of(fill_value) if dtype is None else astype(fill_value, dtype), sizes, "fill_value")


def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Value:
    return _full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)


def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Value:
    start, stop = (0, size_of(start)) if stop is None else (size_of(start), size_of(stop))
    if not all(type(number) in (int, Symbolic) for number in (start, stop, size_of(step))):
        bounds = [int(number) if type(number) is Symbolic else number for number in (start, stop, size_of(step))]
        return value_of(np.arange(*bounds, dtype=dtype))
    step = int(step)
    positions = ops.iota((max(-((start - stop) // step), 0),))
    return ops.cast(ops.elementwise("add", ops.elementwise("mul", positions, step), start), graph_type(dtype or int))


def _diagonals(relation: str, rows: Any, columns: Any, k: Any, dtype: Any) -> Value:
    shape = tuple(checked_size("N", size) for size in sizes_of((rows, rows if columns is None else columns)))
    diagonals = ops.compute(lambda: terms.index(1) - terms.index(0), shape=shape)
    return ops.cast(ops.elementwise(relation, diagonals, size_of(k)), graph_type(dtype))


_MAKERS: dict[str, Callable[..., Value]] = {
    "arange": _arange,
    "zeros": lambda shape, dtype=float: _full(shape, 0, dtype or float),
    "ones": lambda shape, dtype=float: _full(shape, 1, dtype or float),
    "full": _full,
    "tri": lambda N, M=None, k=0, dtype=float: _diagonals("le", N, M, k, dtype),
    "eye": lambda N, M=None, k=0, dtype=float: _diagonals("eq", N, M, k, dtype),
}


def _wrapped(original: Callable[..., Any], rule: Callable[..., Value]) -> Callable[..., Any]:
    @wraps(original)
    def make(*arguments: Any, **options: Any) -> Any:
        given = (*arguments, *options.values()) if current.get() else ()
        flat = (item for argument in given for item in (argument if type(argument) in (tuple, list) else [argument]))
        if any(type(size_of(item)) in (Symbolic, Traced) for item in flat):
            return Traced(rule(*arguments, **options))
        return original(*arguments, **options)

    return make


_originals: dict[str, Callable[..., Any]] = {}
_open_blocks = 0


@contextmanager
def symbolic_makers() -> Iterator[None]:
    """Inside the block, NumPy's makers take symbolic sizes. Several threads may be in such blocks."""
    global _open_blocks
    with replacing:
        if not _open_blocks:
            _originals.update({name: getattr(np, name) for name in _MAKERS})
            vars(np).update({name: _wrapped(_originals[name], rule) for name, rule in _MAKERS.items()})
        _open_blocks += 1
    try:
        yield
    finally:
        with replacing:
            _open_blocks -= 1
            if not _open_blocks:
                vars(np).update(_originals)


RULES: dict[Any, Callable[..., Any]] = {
    np.full_like: _full_like,
    np.zeros_like: lambda a, dtype=None, *, shape=None: _full_like(a, 0, dtype, shape=shape),
    np.ones_like: lambda a, dtype=None, *, shape=None: _full_like(a, 1, dtype, shape=shape),
    np.empty_like: lambda prototype, dtype=None, *, shape=None: _full_like(prototype, 0, dtype, shape=shape),
}
