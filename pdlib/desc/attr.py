"""Attributes: what a primitive does beyond its formula."""

from collections.abc import Iterable, Mapping

from attrs import field, frozen

from pdlib.desc.checks import MAX_NDIM, integer, one_of
from pdlib.desc.post_ops import Binary, PostOp, Sum
from pdlib.errors import ArgumentError

MAX_POST_OPS = 32

Masks = tuple[tuple[str, int], ...]


def _post_ops(given: Iterable[PostOp]) -> tuple[PostOp, ...]:
    if not isinstance(given, tuple | list) or not all(isinstance(post_op, PostOp) for post_op in given):
        raise ArgumentError(f"post_ops: expected a list of Eltwise, Sum and Binary from pdlib.post_ops, got {given!r}")
    if len(given) > MAX_POST_OPS:
        raise ArgumentError(f"post_ops: expected at most {MAX_POST_OPS}, got {len(given)}")
    if (sums := sum(isinstance(post_op, Sum) for post_op in given)) > 1:
        raise ArgumentError(f"post_ops: expected at most one Sum, got {sums}")
    return tuple(given)


def _masks(given: Mapping[str, int] | Masks) -> Masks:
    try:
        pairs = dict(given).items()
    except (TypeError, ValueError):
        raise ArgumentError(f"scales, zero_points: expected a dict from argument name to mask, got {given!r}") from None
    largest = 2**MAX_NDIM - 1
    return tuple(sorted((str(name), integer(f"mask of {name}", m, 0, largest, ArgumentError)) for name, m in pairs))


@frozen(kw_only=True)
class Attr:
    """Post-ops, quantisation and the floating-point mode of a primitive.

    `scales` and `zero_points` map a tensor's name to a mask: 0 for one value, or bit `1 << axis` for one value along
    that axis. The values are arguments of the call, named like `weights_scale` and `src_zero_point`.
    `fpmath_mode` lets oneDNN compute f32 in a narrower type: "strict", "bf16", "f16", "tf32" or "any".
    """

    post_ops: tuple[PostOp, ...] = field(default=(), converter=_post_ops)
    scales: Masks = field(default=(), converter=_masks)
    zero_points: Masks = field(default=(), converter=_masks)
    fpmath_mode: str = "strict"

    def __attrs_post_init__(self) -> None:
        one_of("fpmath_mode", self.fpmath_mode, ("strict", "bf16", "f16", "tf32", "any"))

    @property
    def operands(self) -> list[Binary]:
        """The post-ops that take an argument."""
        return [post_op for post_op in self.post_ops if isinstance(post_op, Binary)]

    @property
    def has_sum(self) -> bool:
        """Whether the primitive reads dst before it writes it."""
        return any(isinstance(post_op, Sum) for post_op in self.post_ops)

    @property
    def changes_values(self) -> bool:
        """Whether there are post-ops, scales or zero points."""
        return bool(self.post_ops or self.scales or self.zero_points)


NO_ATTR = Attr()
