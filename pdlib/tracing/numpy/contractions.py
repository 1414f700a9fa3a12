"""Products that sum over axes."""

import math
import string
from collections import Counter
from collections.abc import Callable, Container
from functools import partial
from typing import Any

import numpy as np

from pdlib.desc.array_ops import terms
from pdlib.desc.checks import broadcast
from pdlib.errors import ArgumentError, ShapeError
from pdlib.graph import ops
from pdlib.graph.node import Value
from pdlib.graph.ops.arithmetic import common_type
from pdlib.graph.sizes import same
from pdlib.tracing.traced import value_of

Labelled = tuple[Value, str]  # a value, and a letter for each of its axes

_FOR_DOTS = "0123456789+*"  # letters for the axes that `...` stands for


def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Value:
    values = [value_of(operand) for operand in operands]
    inputs, output = _parsed(subscripts, values)
    sizes: dict[str, int] = {}
    for value, letters in zip(values, inputs, strict=True):
        for letter, size in zip(letters, value.shape, strict=True):
            (sizes[letter],) = broadcast(f"operands: the axis {letter!r}", (sizes.get(letter, 1),), (size,))
    result, *others = (
        _squeezed(*_diagonal(value, letters), sizes) for value, letters in zip(values, inputs, strict=True)
    )
    for position, other in enumerate(others, 1):
        result = _contracted(result, other, output + "".join(letters for _, letters in others[position:]))
    value, letters = _summed(result, output)
    value = ops.transpose(value, [letters.index(letter) for letter in output])
    return ops.cast(value, common_type(*values))


def _parsed(subscripts: Any, values: list[Value]) -> tuple[list[str], str]:
    text = subscripts.replace(" ", "") if isinstance(subscripts, str) else "?"
    left, arrow, right = text.partition("->")
    parts = left.split(",")
    if len(parts) != len(values) or not set("".join([*parts, right]).replace("...", "")) <= set(string.ascii_letters):
        raise ArgumentError(f"subscripts: expected letters for each of {len(values)} operands, got {subscripts!r}")
    inputs = []
    for part, value in zip(parts, values, strict=True):
        count = value.ndim - len(part.replace("...", ""))
        if count < 0 or (count and part.count("...") != 1):
            raise ShapeError(f"subscripts: expected a letter for each axis of shape {value.shape}, got {part!r}")
        inputs.append(part.replace("...", _FOR_DOTS[len(_FOR_DOTS) - count :]))
    counts = Counter("".join(inputs))
    dots = "".join(letter for letter in _FOR_DOTS if letter in counts)
    single = "".join(sorted(letter for letter, count in counts.items() if count == 1 and letter not in dots))
    output = right.replace("...", dots) if arrow else dots + single
    if len(set(output)) < len(output) or not set(dots) <= set(output) <= set(counts):
        raise ArgumentError(f"subscripts: expected an output of the inputs' letters, each once, got {subscripts!r}")
    return inputs, output


def _diagonal(value: Value, letters: str) -> Labelled:
    """Where a letter comes twice, just the elements at which both positions agree."""
    for second in reversed(range(len(letters))):
        if (first := letters.index(letters[second])) != second:
            is_on = ops.compute(partial(terms.call, "eq", terms.index(first), terms.index(second)), shape=value.shape)
            value = ops.reduce("sum", ops.select(is_on, value, False), second)
            letters = letters[:second] + letters[second + 1 :]
    return value, letters


def _squeezed(value: Value, letters: str, sizes: dict[str, int]) -> Labelled:
    """Without the axes along which the value only broadcasts."""
    kept = [
        axis for axis, letter in enumerate(letters) if same(value.shape[axis], sizes[letter]) or value.shape[axis] != 1
    ]
    return ops.reshape(value, [value.shape[axis] for axis in kept]), "".join(letters[axis] for axis in kept)


def _summed(labelled: Labelled, needed: Container[str]) -> Labelled:
    value, letters = labelled
    axes = [axis for axis, letter in enumerate(letters) if letter not in needed]
    return ops.reduce("sum", value, axes) if axes else value, "".join(letter for letter in letters if letter in needed)


def _contracted(first: Labelled, second: Labelled, needed: str) -> Labelled:
    """Both as one, by a batched matrix product."""
    first, second = _summed(first, needed + second[1]), _summed(second, needed + first[1])
    sizes = dict(zip(first[1] + second[1], first[0].shape + second[0].shape, strict=True))
    batch = [letter for letter in first[1] if letter in second[1] and letter in needed]
    inner = [letter for letter in first[1] if letter in second[1] and letter not in needed]
    rows, columns = (
        [letter for letter in one if letter not in other]
        for one, other in [(first[1], second[1]), (second[1], first[1])]
    )

    def as_matrices(labelled: Labelled, *groups: list[str]) -> Value:
        value, letters = labelled
        moved = ops.transpose(value, [letters.index(letter) for group in (batch, *groups) for letter in group])
        return ops.reshape(
            moved, [*map(sizes.__getitem__, batch), *(math.prod(map(sizes.__getitem__, group)) for group in groups)]
        )

    left, right = as_matrices(first, rows, inner), as_matrices(second, inner, columns)
    product = ops.matmul(left, right) if inner else ops.elementwise("mul", left, right)
    letters = "".join(batch + rows + columns)
    return ops.reshape(product, [sizes[letter] for letter in letters]), letters


def _dot(a: Any, b: Any) -> Value:
    first, second = value_of(a), value_of(b)
    if not first.ndim or not second.ndim:
        return ops.elementwise("mul", first, second)
    if second.ndim <= 2:
        return ops.matmul(first, second)
    rows, batch = string.ascii_lowercase[: first.ndim - 1], string.ascii_uppercase[: second.ndim - 2]
    return _einsum(f"{rows}y,{batch}yz->{rows}{batch}z", a, b)


RULES: dict[Any, Callable[..., Any]] = {
    np.matmul: lambda a, b: ops.matmul(value_of(a), value_of(b)),
    np.einsum: _einsum,
    np.dot: _dot,
    np.outer: lambda a, b: ops.elementwise("mul", ops.reshape(value_of(a), (-1, 1)), ops.reshape(value_of(b), (-1,))),
}
