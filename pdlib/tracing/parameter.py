"""The weights of a model."""

import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pdlib.desc.checks import flag
from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError, DTypeError
from pdlib.graph import ops
from pdlib.graph.constants import Stored, replace
from pdlib.graph.trace import current
from pdlib.tracing.arrays import F32, S64, as_array, converted, widened
from pdlib.tracing.refusals import untraceable
from pdlib.tracing.traced import Traced, WeightsView
from pdlib.tracing.tree import expect_shape, map_leaves
from pdlib.tracing.watching import Opaque, is_user_frame

FORMAT_VERSION = 2  # of pickles


class Parameter(Stored, Opaque, NDArrayOperatorsMixin):
    """A read-only array that plans follow when it is replaced. It acts as a traced value inside a trace.

    Made with `requires_grad=False` it is a buffer: it is in `state_dict()` and not in `parameters()`, and an array of
    integers keeps its exact values. A mask is always a buffer.
    """

    __module__ = "pdlib.nn"  # where pickles find it
    __hash__ = Stored.__hash__
    _WATCHED = ("requires_grad",)
    switches = 0  # how often any `requires_grad` has changed, so that `vjp` knows when to look again

    def __init__(self, values: Any, requires_grad: bool = True) -> None:
        array = as_array("values", values)
        is_exact = array.dtype == bool or (not flag("requires_grad", requires_grad) and hasattr(values, "dtype"))
        super().__init__(np.array(widened(array), None if is_exact else F32))
        self._requires_grad = bool(requires_grad) and self.state.dtype == F32
        self.is_buffer = not self._requires_grad

    @property
    def requires_grad(self) -> bool:
        """Whether `vjp` gives it a gradient. May be changed at any time; a buffer that gets one becomes a parameter."""
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if flag("requires_grad", wanted) and self.state.dtype != F32:
            raise DTypeError(f"requires_grad: expected float32 values, got {self.state.dtype}")
        if bool(wanted) != self._requires_grad:
            self._requires_grad, self.is_buffer = bool(wanted), False
            Parameter.switches += 1

    @property
    def array(self) -> Any:
        """The values, read-only. Inside a trace, a traced array that follows them."""
        if current.get() is not None:
            return Traced(ops.stored(self))
        # A view of a view, so that the mark stays among the bases of even a plain array that is taken from it.
        return self.state.array.view(WeightsView).view()

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes of the axes."""
        return self.state.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32, int64 or bool."""
        return self.state.dtype

    def checked(self, name: str, values: Any) -> Array:
        """`values` as an array of this parameter's shape and type. Integers drop fractions, as PyTorch's do."""
        array = as_array(name, values)
        if self.dtype == S64 and array.dtype == F32 and np.isfinite(array).all():
            array = np.asarray(values, np.float64).astype(S64)
        return expect_shape(name, converted(name, array, self.dtype), self.shape)

    def _refuse_writing(self, *arguments: Any) -> NoReturn:
        raise ArgumentError(
            "a parameter cannot be changed in place: use `layer.weight = values`, load_state_dict or an optimiser"
        )

    __setitem__ = _refuse_writing
    data = property(array.fget, _refuse_writing, doc="The values. Assigning them, as in PyTorch, is an error.")  # type: ignore[attr-defined]

    def __eq__(self, other: object) -> Any:
        # Among parameters, as keys of caches, identity counts.
        return self is other if isinstance(other, Stored) else np.equal(self, other)  # type: ignore[call-overload]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if current.get() is not None:
            return self.array.__array_ufunc__(ufunc, method, *inputs, **options)
        if any(isinstance(target, Parameter) for target in (inputs[:1] if method == "at" else options.get("out", ()))):
            self._refuse_writing()
        return getattr(ufunc, method)(*_arrays(inputs), **_arrays(options))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return function(*_arrays(arguments), **_arrays(options))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "state":
            raise AttributeError(name)
        return getattr(self.array, name)

    def __getitem__(self, key: Any) -> Any:
        return self.array[key]

    def __len__(self) -> int:
        return self.shape[0] if self.shape else len(self.state.array)

    def __iter__(self) -> Iterator[Any]:
        yield from self.array

    def __int__(self) -> int:
        return int(self.array.item())

    def __float__(self) -> float:
        return float(self.array.item())

    def __bool__(self) -> bool:
        # To the user, a buffer of one element is a flag. Any other test only tells a parameter from None.
        is_flag = self.is_buffer and math.prod(self.shape) == 1 and is_user_frame(sys._getframe(1))
        return bool(self.array) if is_flag else True

    def __reduce__(self) -> tuple[Any, ...]:
        if current.get() is not None:
            raise untraceable("a copy of a parameter would miss its changes. Make the copy outside `forward`")
        kept = {name: value for name, value in vars(self).items() if name not in ("state", "followers")}
        return type(self), (self.state.array, False), kept | {"version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        expect_known_version(state.get("version", 1))
        vars(self).update({"is_buffer": not state["_requires_grad"]} | state)
        vars(self).pop("version", None)

    def __repr__(self) -> str:
        return f"Parameter(shape={self.shape})"


def give_values(given: Mapping[Parameter, tuple[str, Any]], may_share: bool = False) -> None:
    """Give each parameter its values, which come with a name for errors: all of them or none."""
    if current.get() is not None:
        raise untraceable("a parameter is changed inside `forward`. Return the new values, and assign them outside")
    arrays = {}
    for parameter, (name, values) in given.items():
        array = parameter.checked(name, values)
        needs_no_copy = isinstance(values, np.ndarray) and (may_share or not np.may_share_memory(array, values))
        arrays[parameter] = array if needs_no_copy else array.copy()
    replace(arrays)


def expect_known_version(version: int) -> None:
    """Refuse a pickle from a later pdlib."""
    if version > FORMAT_VERSION:
        raise ArgumentError(f"pickle: expected format version {FORMAT_VERSION} or lower, got {version}. Upgrade pdlib.")


def _arrays(tree: Any) -> Any:
    return map_leaves(lambda leaf: leaf.array if isinstance(leaf, Parameter) else leaf, tree)
