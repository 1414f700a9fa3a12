"""What suites are made of."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np
from attrs import field, frozen
from numpy.random import Generator

from pdlib.desc.dtypes import Array

PEERS = ("numpy", "torch", "onnxruntime", "openvino")
OTHER = "other"  # stands for "pdlib" in the names of another checkout's contenders

T = TypeVar("T")


@frozen
class Settings:
    """The choices of one run."""

    seed: int
    peers: tuple[str, ...]
    quick: bool
    rounds: int
    torch_compile: bool = False
    join: "Callable[[Contenders], Contenders] | None" = None  # sees a case's contenders first, and may add to them

    def rng(self) -> Generator:
        """A new generator, so that a case draws the same values whichever others run."""
        return np.random.default_rng(self.seed)

    def shapes(self, listed: Sequence[T], draw: Callable[[Generator], T], fresh: int = 2) -> list[T]:
        """The listed shapes, then some from the seed, so that nothing is tuned to a list."""
        rng = self.rng()
        return [*listed[:: 2 if self.quick else 1], *(draw(rng) for _ in range(1 if self.quick else fresh))]


@frozen
class Contender:
    """One way to do a case's work. `call` is timed inside `context`; `read` turns its result into what is compared."""

    call: Callable[[], Any]
    read: Callable[[Any], Any] = lambda result: result
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    turn: Callable[[float], list[float]] | None = None  # for one that takes its own times, in another process


@frozen
class Row:
    """A case's result for each contender, where less is better. The ratios are to the first, which is pdlib's."""

    values: dict[str, float]
    unit: str = "s"
    notes: dict[str, float] = field(factory=dict)
    group: str | None = ""  # the rows of one group share their geometric means; None stays out of them
    flops: float = 0  # of the plain algorithm, so Winograd can pass the CPU's peak


# A contender's name starts with its library, as in "torch folded".
Contenders = dict[str, Contender]
Cases = Iterator[tuple[str, Callable[[], Row]]]


def library_of(contender: str) -> str:
    """The library that a contender's name starts with."""
    return contender.split()[0]


def normal(rng: Generator, *shape: int) -> Array:
    """Standard normal f32 values."""
    return rng.standard_normal(shape, np.float32)


def leaves(result: Any) -> list[Any]:
    """The tensors in nested tuples and lists."""
    return [leaf for item in result for leaf in leaves(item)] if isinstance(result, tuple | list) else [result]
