"""The base of all layers and models."""

from __future__ import annotations

import copyreg
import textwrap
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Self

import numpy as np

from pdlib.cpu.runtime.threads import get_num_threads
from pdlib.desc.checks import flag, one_of
from pdlib.errors import ArgumentError, Error, UnimplementedError
from pdlib.graph.passes.lossless import Outdated
from pdlib.graph.trace import PRECISIONS, Ranges, Trace, current
from pdlib.nn.holder import Holder
from pdlib.nn.stored_formats import current_module_state
from pdlib.plan.cache import PlanCache, inference_tracer, tick
from pdlib.plan.training import Backward, TrainingTemplate
from pdlib.tracing.arrays import F32
from pdlib.tracing.parameter import FORMAT_VERSION, Parameter
from pdlib.tracing.recording import record_for_every_size
from pdlib.tracing.refusals import untraceable
from pdlib.tracing.tree import call_signature, single_array_signature

_ndarray, _current_trace = np.ndarray, current.get

# The live modules that have run `vjp`, by id.
in_training: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()


class _NoMode(ArgumentError, AttributeError):
    """An AttributeError too, so that `hasattr` and a model's own attribute `training` work."""


class Module(Holder):
    """Holds parameters and other modules as attributes, and computes `forward`.

    `forward` runs once, on traced values. Later calls run the plan that it gave, whatever their sizes.
    """

    # Names that start with _pdlib_ are neither watched nor pickled.
    _pdlib_plans: PlanCache
    _pdlib_trained: tuple[int, frozenset[str]] = 0, frozenset()  # `Parameter.switches`, and what had gradients then
    _winograd = _training = True
    _precision: str | None = None  # that of the module around it
    _int8_ranges: Ranges = {}

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        module = super().__new__(cls)
        vars(module).update(_pdlib_children=[], _pdlib_plans=PlanCache())
        return module

    def forward(self, *arguments: Any, **options: Any) -> Any:
        """The computation. Subclasses define it; users call the module."""
        raise UnimplementedError(f"{type(self).__name__}: expected a forward method, found none")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Inference: arrays in, fresh arrays out."""
        if (trace := _current_trace()) is not None:
            return self._trace(trace, arguments, options)
        x = arguments[0] if len(arguments) == 1 and not options else None
        if type(x) is _ndarray and x.dtype is F32 and (flags := x.flags).c_contiguous and flags.aligned:
            key, arrays = (x.shape, get_num_threads()), [x]  # the usual call, spared the general signature
            form = None
        else:
            form, arrays = call_signature(arguments, options)
            is_usual = len(arrays) == 1 and form == single_array_signature(arrays[0].shape)
            key = (arrays[0].shape if is_usual else form), get_num_threads()
        entry = self._pdlib_plans.get(key)
        try:
            if entry is None or (entry.check and not entry.check()):
                form = form or single_array_signature(arrays[0].shape)
                entry = self._pdlib_plans.find(key, form, arrays, inference_tracer(self))
            entry.last_use = tick()
            return entry.run(arrays)
        except Outdated:
            self._pdlib_plans.clear()
        return Module.__call__(self, *arguments, **options)

    def vjp(self, *arguments: Any, **options: Any) -> tuple[Any, Backward]:
        """The training pass, with batch statistics and dropout. Returns the result and the `backward` for it.

        `dx, grads = backward(dy)` gives the gradients of the positional arguments and of the parameters.
        """
        if _current_trace() is not None:
            raise untraceable("`vjp` inside `forward`. Call the module, and use `vjp` on the outermost one")
        form, arrays = call_signature(arguments, options)
        switches, trained = self._pdlib_trained
        entry = self._pdlib_plans.get((form, trained, get_num_threads()))
        # A new parameter drops the plans, so while there is one, only a switch can have changed what is trained.
        if entry is None or switches != Parameter.switches or (entry.check and not entry.check()):
            switches, trained = Parameter.switches, frozenset(self._trained_parameters())
            self._pdlib_trained, key = (switches, trained), (form, trained, get_num_threads())
            entry = self._pdlib_plans.find(key, form, arrays, self._training_template, trained)
        entry.last_use = tick()
        return entry.run(arrays)  # type: ignore[no-any-return]

    def _trained_parameters(self) -> dict[str, Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def _training_template(self, form: Hashable, sizes: list[int], on_stale: Callable[[], None]) -> TrainingTemplate:
        in_training[id(self)] = self
        new_trace = partial(Trace, has_gradients=True, is_training=True)
        recording = record_for_every_size(self, form, sizes, new_trace, on_stale)
        return TrainingTemplate(recording, self._trained_parameters())

    def _calls_of_plans(self, calls: list[Any]) -> list[Any]:
        """Calls that can each be traced, and that together do what `calls` do. Most modules run as one plan."""
        return calls

    def configure(
        self, *, winograd: bool | None = None, training: bool | None = None, precision: str | None = None
    ) -> Self:
        """Change settings of this module and all inside it. Returns the module.

        `winograd=False` keeps convolutions direct. `training=False` makes `vjp` use the running statistics of batch
        norm, leave them alone, and apply no dropout. `precision="bf16"` runs products in bf16 where the CPU has it.
        A module inside that has turned a flag off, or has a precision of its own, keeps that.
        """
        flags = {"winograd": winograd, "training": training}
        settings: dict[str, object] = {name: flag(name, value) for name, value in flags.items() if value is not None}
        settings |= {} if precision is None else {"precision": one_of("precision", precision, PRECISIONS)}
        for name, value in settings.items():
            setattr(self, f"_{name}", value)
        return self

    def __getattr__(self, name: str) -> Any:
        if name in ("eval", "train", "training"):
            raise _NoMode(
                f"{name}: a module has no mode. Write `model(x)` for inference and `model.vjp(x)` for training; "
                "`configure(training=False)` freezes batch norm and dropout under vjp. `F.dropout` needs no flag."
            )
        return object.__getattribute__(self, name)  # raises the usual error, or that of a property

    def _trace(self, trace: Trace, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if id(self) not in trace.labels:
            for name, module in self.named_modules():
                trace.labels.setdefault(id(module), name)
        outer = trace.label, trace.winograd, trace.is_training, trace.precision
        trace.label = trace.labels[id(self)] or trace.label
        trace.winograd, trace.is_training = trace.winograd and self._winograd, trace.is_training and self._training
        trace.precision = self._precision or trace.precision
        trace.ranges |= self._int8_ranges
        try:
            return self.forward(*arguments, **options)
        except Error as error:
            if trace.label and not hasattr(error, "__notes__"):
                error.add_note(f"in the layer {trace.label!r}, a {type(self).__name__}")
            raise
        finally:
            trace.label, trace.winograd, trace.is_training, trace.precision = outer

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if not name.startswith("_pdlib_")}
        return attributes | {"_pdlib_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in current_module_state(type(self), state).items():
            Module.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}\n" for name, child in self.named_children()]
        children = "\n" + textwrap.indent("".join(lines), "  ") if lines else ""
        settings = ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if not name.startswith("_") and isinstance(value, int | float | str | tuple)
        )
        return f"{type(self).__name__}({settings}{children})"
