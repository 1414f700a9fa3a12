"""Attributes: what a primitive does beyond its formula."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from attrs import field, frozen

from pdlib.desc.checks import MAX_NDIM, Shape, flag, integer, one_of
from pdlib.desc.dtypes import type_name
from pdlib.desc.features import Features, those_present
from pdlib.desc.pickling import get_state, set_state
from pdlib.desc.post_ops import Depthwise, PostOp, Prelu, Sum, WithOperand
from pdlib.errors import ArgumentError

MAX_POST_OPS = 32

Masks = tuple[tuple[str, int], ...]


def _post_ops(given: Iterable[PostOp]) -> tuple[PostOp, ...]:
    if not isinstance(given, tuple | list) or not all(isinstance(post_op, PostOp) for post_op in given):
        raise ArgumentError(f"post_ops: expected a list of operations from pdlib.post_ops, got {given!r}")
    if len(given) > MAX_POST_OPS:
        raise ArgumentError(f"post_ops: expected at most {MAX_POST_OPS}, got {len(given)}")
    kinds = [type(post_op) for post_op in given]
    for kind in (Sum, Depthwise):
        if kinds.count(kind) > 1:
            raise ArgumentError(f"post_ops: expected at most one {kind.__name__}, got {kinds.count(kind)}")
    if Depthwise in kinds and Sum in kinds[: kinds.index(Depthwise)]:
        raise ArgumentError("post_ops: expected the Sum after the Depthwise, which gives dst its shape, got it before")
    return tuple(given)


def _pairs(name: str, given: Any, values: str) -> list[tuple[str, Any]]:
    try:
        return sorted({str(key): value for key, value in dict(given).items()}.items())
    except (TypeError, ValueError):
        raise ArgumentError(f"{name}: expected a dict from argument name to {values}, got {given!r}") from None


def _masks(given: Mapping[str, int] | Masks) -> Masks:
    pairs, largest = _pairs("scales, zero_points", given, "mask"), 2**MAX_NDIM - 1
    return tuple((name, integer(f"mask of {name}", mask, 0, largest, ArgumentError)) for name, mask in pairs)


def _groups(given: Mapping[str, Shape] | tuple[tuple[str, Shape], ...]) -> tuple[tuple[str, Shape], ...]:
    groups = []
    for name, sizes in _pairs("groups", given, "two sizes"):
        if not isinstance(sizes, tuple | list) or len(sizes) != 2:
            raise ArgumentError(f"groups: expected sizes along the last two axes for {name}, got {sizes!r}")
        groups.append((name, tuple(integer(f"group of {name}", size, 1, error=ArgumentError) for size in sizes)))
    return tuple(groups)


def _dtypes(given: Mapping[str, Any] | tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    return tuple((name, type_name(dtype, f"dtype of {name}")) for name, dtype in _pairs("dtypes", given, "type"))


@frozen(kw_only=True, repr=False)
class Attr:
    """Post-ops, quantisation, dropout and the modes of arithmetic of a primitive.

    `scales` and `zero_points` map a tensor's name to a mask: 0 for one value, or bit `1 << axis` for one value along
    that axis. The values are arguments of the call, named like `weights_scale` and `src_zero_point`. By those names,
    `groups` says how many elements along the last two axes share a value, and `dtypes` gives types other than f32
    and s32.

    `fpmath_mode` lets oneDNN compute f32 in a narrower type: "strict", "bf16", "f16", "tf32" or "any".
    `accumulation_mode` "relaxed" or "any" lets it sum in one, and "f32", "f16" or "s32" names the type.
    `dropout` adds the inputs `dropout_probability` and `dropout_seed` and the output `dropout_mask`.
    `rounding_mode="stochastic"` rounds dst at random, by the input `rounding_seed`.
    """

    post_ops: tuple[PostOp, ...] = field(default=(), converter=_post_ops)
    scales: Masks = field(default=(), converter=_masks)
    zero_points: Masks = field(default=(), converter=_masks)
    groups: tuple[tuple[str, Shape], ...] = field(default=(), converter=_groups)
    dtypes: tuple[tuple[str, str], ...] = field(default=(), converter=_dtypes)
    fpmath_mode: str = "strict"
    accumulation_mode: str = "strict"
    rounding_mode: str = "environment"
    dropout: bool = False
    deterministic: bool = False

    __getstate__, __setstate__ = get_state, set_state

    def __attrs_post_init__(self) -> None:
        one_of("fpmath_mode", self.fpmath_mode, ("strict", "bf16", "f16", "tf32", "any"))
        one_of("accumulation_mode", self.accumulation_mode, ("strict", "relaxed", "any", "f32", "f16", "s32"))
        one_of("rounding_mode", self.rounding_mode, ("environment", "stochastic"))
        flag("dropout", self.dropout)
        flag("deterministic", self.deterministic)

    @property
    def changes(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        return {name: value for name, value in get_state(self).items() if value != getattr(NO_ATTR, name)}

    @cached_property
    def features(self) -> Features:
        """The features that these attributes ask for in any kind."""
        return those_present(
            sum_zero_point=any(isinstance(post_op, Sum) and post_op.zero_point for post_op in self.post_ops),
            prelu=any(isinstance(post_op, Prelu) for post_op in self.post_ops),
            depthwise=self.depthwise,
            dropout=self.dropout,
            stochastic_rounding=self.rounding_mode == "stochastic",
            channel_zero_points=any(mask for _, mask in self.zero_points),
        )

    @property
    def depthwise(self) -> Depthwise | None:
        """The Depthwise post-op, if there is one."""
        return next((post_op for post_op in self.post_ops if isinstance(post_op, Depthwise)), None)

    @property
    def operands(self) -> list[WithOperand]:
        """The post-ops that take an argument which broadcasts to dst."""
        return [post_op for post_op in self.post_ops if isinstance(post_op, WithOperand)]

    @property
    def has_sum(self) -> bool:
        """Whether the primitive reads dst before it writes it."""
        return any(isinstance(post_op, Sum) for post_op in self.post_ops)

    @property
    def changes_values(self) -> bool:
        """Whether there are post-ops, scales, zero points, dropout or stochastic rounding."""
        is_random = self.dropout or self.rounding_mode == "stochastic"
        return bool(self.post_ops or self.scales or self.zero_points or is_random)

    def __repr__(self) -> str:
        return f"Attr({', '.join(f'{name}={value!r}' for name, value in self.changes.items())})"


NO_ATTR = Attr()
