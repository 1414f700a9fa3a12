"""What a request may ask for beyond the common ground. Only an implementation that names a feature gets to see it."""

from typing import NamedTuple


class Feature(NamedTuple):
    """A feature in words, and the first oneDNN that has it on a CPU."""

    words: str
    since: tuple[int, int] = (3, 0)


FEATURES = {
    "f8": Feature("f8_e4m3 and f8_e5m2", (3, 4)),
    "int4": Feature("s4 and u4", (3, 5)),
    "weight_only": Feature("quantised weights with a float src", (3, 4)),
    "unsigned_or_int4_weights": Feature("u8, s4 or u4 weights with an int8 src", (3, 6)),
    "weight_groups": Feature("scales or zero points of weights by input channel, by group or in other types", (3, 4)),
    "src_groups": Feature("scales or zero points of src by row, by group or in other types", (3, 6)),
    "channel_zero_points": Feature("zero points by channel"),
    "data_scales": Feature("scales on softmax, layer norm and concat"),
    "sum_zero_point": Feature("a zero point on Sum"),
    "prelu": Feature("the Prelu post-op"),
    "depthwise": Feature("the Depthwise post-op"),
    "dropout": Feature("dropout", (3, 6)),
    "stochastic_rounding": Feature("stochastic rounding", (3, 6)),
    "accumulation_type": Feature("an accumulator of another type than f32, or s32 for int8", (3, 4)),
    "rms_norm": Feature("RMS norm", (3, 9)),
    "select": Feature("select", (3, 7)),
    "state_size": Feature("an initial state of another size than the final one"),
}

Features = frozenset[str]
NO_FEATURES: Features = frozenset()
ALL_FEATURES: Features = frozenset(FEATURES)
# Those that concern only how a product reads its src and weights.
OPERAND_FEATURES: Features = frozenset(
    ("f8", "int4", "weight_only", "unsigned_or_int4_weights", "weight_groups", "src_groups", "channel_zero_points")
)
POST_OP_FEATURES: Features = frozenset(("sum_zero_point", "prelu"))


def those_present(**is_present: object) -> Features:
    """The features whose keywords are true."""
    return frozenset(name for name, value in is_present.items() if value)


def in_words(features: Features) -> str:
    """For an error message."""
    return ", nor ".join(f"{FEATURES[name].words} ({name!r})" for name in sorted(features))
