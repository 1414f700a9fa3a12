"""The base of all descriptor classes: a request together with the engine's answer."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NoReturn, Self, cast

from pdlib.desc.attr import Attr
from pdlib.desc.checks import Shape, one_of
from pdlib.desc.engine import Choice, Memory, Primitive, default_engine
from pdlib.desc.memory_desc import MemoryDesc, expect_known_blocks
from pdlib.desc.op import Op, TensorLike
from pdlib.desc.request import Request, backward_request, forward_request
from pdlib.desc.table import Table
from pdlib.desc.tags import axis_letters
from pdlib.errors import ArgumentError, PerformanceWarning, UnimplementedError

_CLASSES: dict[tuple[type[Op], str], type[PrimitiveDesc]] = {}


def known_kinds() -> list[str]:
    """The name of every kind that has a descriptor class."""
    return sorted({str(op.kind) for op, _ in _CLASSES})


class PrimitiveDesc:
    """An immutable, resolved description of one pass of one primitive."""

    request: Request
    choice: Choice
    _op_type: ClassVar[type[Op]]
    _pass_name: ClassVar[str]

    def __init_subclass__(cls, op: type[Op] | None = None, pass_name: str = "forward") -> None:
        if op is not None:
            cls._op_type, cls._pass_name = op, pass_name
            _CLASSES[op, pass_name] = cls

    @classmethod
    def from_request(cls, request: Request, choice: Choice | None = None) -> Self:
        """The descriptor, of the class that fits, for a request that is already checked. Gives no warning."""
        key = type(request.op), "forward" if request.is_fwd else request.prop_kind
        pd = object.__new__(_CLASSES.get(key, PrimitiveDesc))
        vars(pd).update(request=request, choice=choice or default_engine().choose(request))
        return cast(Self, pd)

    def _describe(self, op: Op, prop_kind: str, attr: Attr | None, /, **tensors: Any) -> None:
        self._resolve(forward_request(op, prop_kind, tensors, attr))

    def _resolve(self, request: Request) -> None:
        for md in request.mds.values():  # a transposed layout, or one with another tensor's tag, is unchecked
            expect_known_blocks(md)
        vars(self).update(request=request, choice=default_engine().choose(request))
        if self.choice.is_slow and (advice := self._better_formats()):
            message = f"{self.kind}: the pinned formats reach only the slow kernel {self.impl}. Use 'any', or {advice}."
            warnings.warn(message, PerformanceWarning, stacklevel=4 if self.is_fwd else 3)

    def _better_formats(self) -> str:
        try:
            better = self.from_request(self.request.unpinned())
        except UnimplementedError:
            return ""
        changed = [name for name, md in self.request.mds.items() if not md.is_any and md != better.md(name)]
        return "" if better.choice.is_slow else ", ".join(f"{name} in {better.md(name).format}" for name in changed)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __deepcopy__(self, memo: object = None) -> Self:
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            f"{type(self).__name__} fits one CPU, so cannot be pickled: create it again from its arguments"
        )

    @property
    def kind(self) -> str:
        """The primitive kind, such as "inner_product"."""
        return self.request.kind

    @property
    def prop_kind(self) -> str:
        """The pass, such as "forward_training" or "backward_data"."""
        return self.request.prop_kind

    @property
    def is_fwd(self) -> bool:
        """Whether this is a forward pass."""
        return self.request.is_fwd

    @property
    def attr(self) -> Attr:
        """The attributes."""
        return self.request.attr

    @property
    def impl(self) -> str:
        """The name of the chosen kernel."""
        return self.choice.name

    @property
    def inputs(self) -> dict[str, MemoryDesc]:
        """The arguments that the primitive reads."""
        return {name: self.md(name) for name in self.choice.mds if not self.request.is_output(name)}

    @property
    def outputs(self) -> dict[str, MemoryDesc]:
        """The arguments that the primitive writes."""
        return {name: self.md(name) for name in self.choice.mds if self.request.is_output(name)}

    @property
    def n_inputs(self) -> int:
        """The number of inputs."""
        return len(self.inputs)

    @property
    def n_outputs(self) -> int:
        """The number of outputs."""
        return len(self.outputs)

    @property
    def has_zero_dim_memory(self) -> bool:
        """Whether some tensor is empty."""
        return any(md.size == 0 for md in self.request.mds.values())

    def md(self, name: str) -> MemoryDesc:
        """The resolved descriptor of the argument `name`."""
        return self._spelled(name, self.choice.mds[one_of("name", name, self.choice.mds)])

    def arg_usage(self, name: str) -> Literal["input", "output", "unused"]:
        """What the primitive does with the argument `name`."""
        return "unused" if name not in self.choice.mds else "output" if self.request.is_output(name) else "input"

    def alternatives(self) -> list[Self]:
        """A descriptor for each other kernel that takes the same request."""
        others = [choice for choice in default_engine().choices(self.request) if choice.name != self.impl]
        return [self.from_request(self.request, choice) for choice in others]

    def create_primitive(self) -> Primitive:
        """Generate the kernel and return the object that runs it."""
        return default_engine().create_primitive(self.request, self.choice)

    def pack(self, name: str, value: Any) -> Memory:
        """A read-only copy of `value` in the layout of the input `name`, for any number of calls."""
        return default_engine().pack(self.request, self.choice, one_of("name", name, self.inputs), value)

    def table(self) -> Table:
        """Each argument with its shape, its type, the format asked for and the format chosen."""
        rows = []
        for name, md in (self.inputs | self.outputs).items():
            asked = self._spelled(name, self.request.mds[name]).format if name in self.request.mds else "any"
            rows.append((name, self.arg_usage(name), str(md.shape), md.data_type, asked, md.format))
        title = f"{self.kind}, {self.prop_kind}: {self.impl}"
        return Table(title, ("argument", "use", "shape", "type", "asked", "chosen"), rows)

    def _spelled(self, name: str, md: MemoryDesc) -> MemoryDesc:
        op = self.request.op
        declared = op.tensor(name) or (op.tensor("dst") if md.ndim > 1 else None)
        return md.spelled(axis_letters(declared.letters, md.ndim)) if declared and declared.letters else md

    @property
    def _forward_mds(self) -> Mapping[str, MemoryDesc]:
        return (self.request.forward or self.request).mds

    def _shape(self, name: str) -> Shape:
        """The shape of a forward tensor, which is the same in every pass."""
        return self._forward_mds[name].shape

    def __str__(self) -> str:
        return str(self.table())

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}={md.shape}" for name, md in self.request.mds.items())
        return f"<{type(self).__name__} {shapes}: {self.impl}>"

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


class BackwardPD(PrimitiveDesc):
    """A backward pass, built from its forward descriptor `hint`. Keywords pin formats: `diff_src=md`."""

    def __init__(self, hint: PrimitiveDesc, *, attr: Attr | None = None, **pins: TensorLike | None) -> None:
        forward_class = _CLASSES[self._op_type, "forward"]
        if not isinstance(hint, forward_class):
            raise ArgumentError(f"hint: expected a {forward_class.__name__}, got {hint!r}")
        self._resolve(backward_request(hint.request, hint.choice, self._pass_name, pins, attr))
