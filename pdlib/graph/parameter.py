"""The weights of a model."""

from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pdlib.desc.checks import flag
from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError
from pdlib.graph import ops
from pdlib.graph.constants import Stored
from pdlib.graph.trace import current
from pdlib.graph.traced import Traced
from pdlib.graph.tree import as_f32, expect_shape, map_leaves


class Parameter(Stored, NDArrayOperatorsMixin):
    """A read-only array that plans follow when it is replaced. It acts as a traced value inside a trace.

    With `requires_grad=False` it is part of `state_dict()` but gets no gradient, like a buffer in PyTorch.
    """

    __hash__ = Stored.__hash__
    switches = 0  # how often any `requires_grad` has changed, which training plans are keyed by

    def __init__(self, values: Any, requires_grad: bool = True) -> None:
        self._requires_grad = flag("requires_grad", requires_grad)
        is_counter = not requires_grad and getattr(values, "dtype", None) == np.int64
        super().__init__(np.array(values if is_counter else as_f32("values", values), order="C"))

    @property
    def requires_grad(self) -> bool:
        """Whether `vjp` gives it a gradient. May be changed at any time."""
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if flag("requires_grad", wanted) != self._requires_grad:
            self._requires_grad = bool(wanted)
            Parameter.switches += 1

    @property
    def array(self) -> Array:
        """The values, read-only."""
        return self.state.array.view()

    def checked(self, name: str, values: Any) -> Array:
        """`values` as an f32 array of this parameter's shape."""
        return expect_shape(name, as_f32(name, values), self.state.array.shape)

    def assign(self, values: Array) -> None:
        """Hold a copy of values that are `checked`."""
        self.adopt(np.array(values, self.state.array.dtype))

    def _stand_in(self) -> Any:
        return self.array if current.get() is None else Traced(ops.constant(self))

    def _refuse_writing(self, *arguments: Any) -> NoReturn:
        raise ArgumentError(
            "a parameter cannot be changed in place: use `layer.weight = values`, load_state_dict or an optimiser"
        )

    __setitem__ = _refuse_writing
    data = property(_stand_in, _refuse_writing, doc="The values. Assigning them, as in PyTorch, is an error.")

    def __eq__(self, other: object) -> Any:
        # Among parameters, as keys of caches, identity counts.
        return self is other if isinstance(other, Stored) else np.equal(self, other)  # type: ignore[call-overload]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._stand_in(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if current.get() is not None:
            return self._stand_in().__array_ufunc__(ufunc, method, *inputs, **options)
        if any(isinstance(target, Parameter) for target in (inputs[:1] if method == "at" else options.get("out", ()))):
            self._refuse_writing()
        return getattr(ufunc, method)(*_stand_ins(inputs), **_stand_ins(options))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return function(*_stand_ins(arguments), **_stand_ins(options))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "state":
            raise AttributeError(name)
        return getattr(self._stand_in(), name)

    def __getitem__(self, key: Any) -> Any:
        return self._stand_in()[key]

    def __len__(self) -> int:
        return len(self.state.array)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Parameter(shape={self.state.array.shape})"


def _stand_ins(tree: Any) -> Any:
    return map_leaves(lambda leaf: leaf._stand_in() if isinstance(leaf, Parameter) else leaf, tree)
