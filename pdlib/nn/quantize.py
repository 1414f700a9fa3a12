"""int8 in one call, within a tolerance."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import numpy as np
from attrs import frozen

from pdlib.cpu.codegen.target import target
from pdlib.desc.dtypes import Array
from pdlib.desc.table import Table
from pdlib.errors import ArgumentError
from pdlib.graph.constants import Stored
from pdlib.graph.passes.schemes import BF16, GRID, ROWS, WEIGHTS, name_of
from pdlib.nn.blame import blamed
from pdlib.nn.layer_schemes import Choice, first_choices
from pdlib.nn.module import Module
from pdlib.nn.quantized_parameter import rounded
from pdlib.plan.calibration import Call, Layer, observe, own_errors
from pdlib.tracing.tree import call_signature, map_leaves

Model = TypeVar("Model", bound=Module)
Choices = Mapping[Stored, Choice]
Step = tuple[Stored, Choice]  # that widens one layer

BISECTIONS = 2
HARMLESS_SHARE = 0.5  # of the tolerance; a run of layers with a smaller error is not looked into
LEAST_SPREAD = 0.1  # of an output's RMS; one that hardly varies must not forbid all rounding

_PRECISIONS = {GRID: "int8", ROWS: "int8", WEIGHTS: "int8 weights", BF16: "bf16"}


@frozen(repr=False)
class Quantization:
    """What `quantize` did. `layers` has a precision and a reason for the name of each weight. It prints as a table."""

    __module__ = "pdlib"  # where pickles find it

    error: float
    tolerance: float
    layers: dict[str, tuple[str, str]]

    def _table(self) -> Table:
        narrow = sum(precision.startswith("int8") for precision, _ in self.layers.values())
        title = (
            f"{narrow} of {len(self.layers)} layers in int8; "
            f"error {self.error:.2g} on the samples, for a tolerance of {self.tolerance:.2g}"
        )
        return Table(title, ("weights", "precision", "why"), [(name, *row) for name, row in self.layers.items()])

    def __repr__(self) -> str:
        return str(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()


def quantize(model: Model, samples: Any, tolerance: float = 0.1) -> Model:
    """A copy of `model` whose linear, convolution and embedding layers are in int8, as far as `tolerance` allows.

    `samples` is one batch of typical input, or an iterable of batches. A batch is an array, a tuple of arguments or a
    dict of keyword arguments. Layers stay in a wider type until no output's RMS error on the samples is above
    `tolerance` times its standard deviation. The copy's `quantization` says which, and why.
    """
    from tqdm import tqdm  # late, since it slows `import pdlib`

    if not isinstance(model, Module):
        raise ArgumentError(f"model: expected an nn.Module, got {type(model).__name__}")
    if isinstance(tolerance, bool) or not isinstance(tolerance, Real) or not float(tolerance) >= 0:
        raise ArgumentError(f"tolerance: expected a number from 0, got {tolerance!r}")
    calls = _calls(samples)
    with tqdm(desc="quantising", unit="pass", leave=False, delay=1) as bar:
        search = _Search(model, calls, bar.update)
        small, choices, error = search.within(tolerance)
    names = {parameter: name for name, parameter in reversed(model._named_state().items())}
    rows = {
        names.get(key, layer.node.label): (
            _PRECISIONS.get(name_of(choices[key].scheme), layer.node.precision),
            choices[key].reason,
        )
        for key, layer in search.layers.items()
    }
    small.quantization = Quantization(error, float(tolerance), rows)
    return small


def _calls(samples: Any) -> list[Call]:
    if not isinstance(samples, Iterable):
        raise ArgumentError(f"samples: expected an array or an iterable of batches, got {type(samples).__name__}")
    calls: list[Call] = []
    for batch in [samples] if hasattr(samples, "shape") or isinstance(samples, Mapping) else samples:
        call = ((), dict(batch)) if isinstance(batch, Mapping) else (batch if type(batch) is tuple else (batch,), {})
        arrays = call_signature(*call)[1]
        if not arrays or arrays[0].size:
            calls.append(map_leaves(_kept, call))
    if not calls:
        raise ArgumentError("samples: expected at least one batch with values in it, got none")
    return calls


def _kept(argument: Any) -> Any:
    """A loader may fill one buffer again and again, and the samples are read several times."""
    return argument.copy() if isinstance(argument, np.ndarray) else argument


class _Trial(NamedTuple):
    model: Any
    choices: Choices
    error: float


class _Search:
    """Widens the most harmful layers, first to bf16 and then to their own precision, and bisects for how many."""

    def __init__(self, model: Module, calls: Sequence[Call], on_pass: Callable[[], object]) -> None:
        self._model, self._calls, self._on_pass = model, calls, on_pass
        self._calls_of_plans = model._calls_of_plans(list(calls))
        self.layers: dict[Stored, Layer] = observe(model, self._calls_of_plans)
        self._first = first_choices(self.layers)
        self._schemes = {key: choice.scheme for key, choice in self._first.items() if choice.scheme}
        self._rounded = {key: rounded(key, self.layers[key], scheme) for key, scheme in self._schemes.items()}
        self._expected = self._outputs(self._built({}))

    def within(self, tolerance: float) -> _Trial:
        """A model that keeps to the tolerance."""
        if (found := self._tried([])).error <= tolerance:
            return found
        steps, needed, best = self._steps(found.error, tolerance), list[Step](), None
        for _ in range(BISECTIONS):
            too_few, enough = 0, len(steps)
            while enough - too_few > 1:
                count = (too_few + enough) // 2
                if (found := self._tried(steps[:count] + needed)).error <= tolerance:
                    enough, best = count, found
                else:
                    too_few = count
            best = best or self._tried(steps)
            if enough <= 1:
                break
            # The last step was needed. Those before it may only have been in the way.
            steps, needed = steps[: enough - 1], [steps[enough - 1], *needed]
            if (found := self._tried(needed)).error <= tolerance:
                return found
        assert best is not None
        return best

    def _steps(self, error: float, tolerance: float) -> list[Step]:
        """Tables come last, since they hold much and gain no bf16."""
        own = own_errors(self._model, self._calls_of_plans, self._schemes)
        errors = blamed(own, self._error_of, error, HARMLESS_SHARE * tolerance)
        reasons = {key: f"int8 here causes an error of about {errors[key]:.2g}" for key in errors}
        worst = sorted(errors, key=errors.__getitem__, reverse=True)
        tables = [(key, Choice(None, reasons[key])) for key in worst if self.layers[key].is_table]
        products = [key for key in worst if not self.layers[key].is_table]
        halves = [(key, Choice((BF16, None), reasons[key])) for key in products if target().has_bf16]
        too_coarse = ", and bf16 is too coarse" * target().has_bf16
        wholes = [(key, Choice(None, reasons[key] + too_coarse)) for key in products]
        return halves + tables + wholes if halves else wholes + tables

    def _error_of(self, keys: Sequence[Stored]) -> float:
        """With only these layers in int8."""
        return _relative_error(self._outputs(self._built({key: self._first[key] for key in keys})), self._expected)

    def _tried(self, steps: Sequence[Step]) -> _Trial:
        model = self._built(choices := self._first | dict(steps))
        return _Trial(model, choices, _relative_error(self._outputs(model), self._expected))

    def _built(self, choices: Choices) -> Module:
        schemes = {key: choice.scheme for key, choice in choices.items() if choice.scheme}
        copies: dict[int, Any] = {
            id(key): self._rounded[key] for key in schemes if self._rounded[key] and name_of(schemes[key]) != BF16
        }
        model = copy.deepcopy(self._model, copies)
        for _, module in model.named_modules():
            if "_int8_ranges" in vars(module):
                del module._int8_ranges
        model._int8_ranges = {copies.get(id(key), key): scheme for key, scheme in schemes.items()}
        return model

    def _outputs(self, model: Module) -> list[list[Array]]:
        outputs: list[list[Array]] = []
        for arguments, options in self._calls:
            outputs.append([])
            map_leaves(outputs[-1].append, model(*arguments, **options))
        self._on_pass()
        return outputs


def _relative_error(actual: Sequence[Sequence[Array]], expected: Sequence[Sequence[Array]]) -> float:
    """The largest of any output, over all calls. Where the expected value is not finite, it must be met.

    It is relative to the output's spread, since an offset that all logits share would hide what changes their order.
    """
    sums: dict[int, Array] = {}
    for call in zip(actual, expected, strict=True):
        for position, (got, wanted) in enumerate(zip(*call, strict=True)):
            is_finite = np.isfinite(wanted)
            if got.shape != wanted.shape:  # in a model whose sizes depend on values
                return math.inf
            if not np.array_equal(got[~is_finite], wanted[~is_finite], equal_nan=True):
                return math.inf
            exact = wanted[is_finite].astype(np.float64)
            parts = np.square(got[is_finite] - exact).sum(), np.square(exact).sum(), exact.sum(), exact.size
            sums[position] = sums.get(position, 0) + np.array(parts)
    errors = [
        math.sqrt(error / max(squares - total**2 / max(count, 1), LEAST_SPREAD**2 * squares, 1e-300))
        for error, squares, total, count in sums.values()
    ]
    return math.inf if any(map(math.isnan, errors)) else max(errors, default=0.0)
