"""Element-wise functions, broadcasts, casts and reductions over one set of axes, as one op."""

import math
from collections.abc import Mapping
from functools import cached_property, reduce
from typing import Any

import numpy as np
from attrs import frozen

from pdlib.desc.array_ops.base import Apply, ArrayOp
from pdlib.desc.array_ops.functions import FUNCTIONS, expanded, source_gradients
from pdlib.desc.array_ops.terms import REDUCTIONS, Term, call, cast, in_order, source, substituted, where
from pdlib.desc.checks import Shape, broadcast
from pdlib.desc.dtypes import DTYPES, Array
from pdlib.desc.op import Descs, Shapes, Tensor


@frozen
class Expression(ArrayOp):
    """`dst_i = results[i]`, over `count` sources named `src_0` and so on.

    All tensors have one number of axes and broadcast to one shape, the space. A reduction runs over `axes` of the
    space, and other terms may use its result. An output has the shape of the space or, if nothing in it varies along
    `axes`, that shape with ones there. An output may be the very memory of a source that has its shape and layout.
    """

    count: int
    results: tuple[Term, ...]
    axes: tuple[int, ...] = ()

    kind = "expression"

    @cached_property
    def sources(self) -> list[str]:
        """The names of the inputs."""
        return [f"src_{position}" for position in range(self.count)]

    @cached_property
    def targets(self) -> list[str]:
        """The names of the outputs."""
        return [f"dst_{position}" for position in range(len(self.results))]

    @cached_property
    def tensors(self) -> Mapping[str, Tensor]:
        return dict.fromkeys((*self.sources, *self.targets), Tensor())

    def infer(self, shapes: Shapes) -> dict[str, Shape]:
        space = reduce(lambda first, second: broadcast("the second operand", first, second), shapes.values())
        rows = tuple(1 if axis in self.axes else size for axis, size in enumerate(space))
        return {
            name: shapes.get(name, rows if result.function in REDUCTIONS else space)
            for name, result in zip(self.targets, self.results, strict=True)
        }

    def default_type(self, name: str, given: Descs) -> str:
        return self.results[self.targets.index(name)].data_type

    @np.errstate(all="ignore")
    def reference(self, **arrays: Array) -> None:
        space, results = np.broadcast_shapes(*(array.shape for array in arrays.values())), expanded(self.results)
        known: dict[Term, Any] = {}
        for term in in_order(results):
            arguments = [known[argument] for argument in term.arguments]
            known[term] = np.asarray(self._evaluated(term, arguments, arrays, space), DTYPES[term.data_type])
        # Copied first, because an output may be the memory of a source.
        for name, values in [(name, known[result].copy()) for name, result in zip(self.targets, results, strict=True)]:
            arrays[name][...] = values

    def _evaluated(self, term: Term, arguments: list[Array], arrays: Mapping[str, Array], space: Shape) -> Any:
        match term.function:
            case "source":
                return arrays[self.sources[term.value]]
            case "number":
                return term.value
            case "index":
                return np.arange(space[term.value]).reshape(-1, *[1] * (len(space) - term.value - 1))
            case "cast":
                return arguments[0]
        wide = [argument.astype(np.float64) if argument.dtype == np.float32 else argument for argument in arguments]
        if term.function in REDUCTIONS:
            return getattr(np, term.function)(np.broadcast_to(wide[0], space), self.axes, keepdims=True)
        reference = FUNCTIONS[term.function].reference
        assert reference is not None
        return reference(*wide)

    def gradients(self, apply: Apply, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """For an expression as a trace records it: one result, which is element-wise or a reduction of a source."""
        (result,), given = self.results, [tensors[name] for name in (*self.sources, "diff_dst_0", "dst_0")]
        if result.function in REDUCTIONS:
            return {"src_0": _reduction_gradient(apply, result.function, self.axes, *given)}
        dy, y = (source(self.count + offset, result.data_type) for offset in (0, 1))
        terms = source_gradients(result, dy, y)
        return {
            self.sources[position]: _applied(apply, term, given, given[-1].shape) for position, term in terms.items()
        }


def compacted(results: tuple[Term, ...], axes: tuple[int, ...] = ()) -> tuple[Expression, list[int]]:
    """The expression of `results` over just the sources that they use, and the positions that those had."""
    used = [term for term in in_order(results) if term.function == "source"]
    renumbered = {term.value: source(position, term.data_type) for position, term in enumerate(used)}
    return Expression(len(used), substituted(results, renumbered), axes), list(renumbered)


def _applied(apply: Apply, term: Term, values: list[Any], shape: Any = None) -> Any:
    op, used = compacted((term,))
    return apply(op, *(values[position] for position in used), shape=shape)


def _reduction_gradient(apply: Apply, function: str, axes: tuple[int, ...], *values: Any) -> Any:
    (x, dy, y, first, second), known = map(source, range(5)), list(values)

    def add_row_value(reduction: str, term: Term) -> None:
        known.append(apply(Expression(1, (call(reduction, x),), axes), _applied(apply, term, known)))

    if function == "sum":
        term = dy
    elif function == "mean":
        known.append(math.prod(values[0].shape[axis] for axis in axes))
        term = dy / cast(source(3, "s64"), "f32")
    elif function == "prod":
        add_row_value("prod", where(call("eq", x, 0), 1, x))
        add_row_value("sum", cast(call("eq", x, 0), "f32"))
        term = dy * where(call("eq", x, 0), where(call("eq", second, 1), first, 0), y / x)
    else:  # equal extremes share the gradient
        add_row_value("sum", cast(call("eq", x, y), "f32"))
        term = where(call("eq", x, y), dy, 0) / first
    return _applied(apply, term, known, values[0].shape)
