"""The names that benchdnn and oneDNN's logs have for algorithms."""

from collections.abc import Iterable

from pdlib.desc.post_ops import ELTWISE_DEFAULTS, USE_DST


def with_prefix(prefix: str, names: Iterable[str]) -> dict[str, str]:
    """Each name under its long form, such as "pooling_max"."""
    return {f"{prefix}_{name}": name for name in names}


ELTWISE_ALIASES = with_prefix("eltwise", ELTWISE_DEFAULTS) | {
    name.replace(USE_DST, "_dst"): name for name in ELTWISE_DEFAULTS
}
