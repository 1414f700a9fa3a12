"""Reads a mask, and finds the keys that need no work."""

import math

from pdlib.cpu.codegen.control import in_vectors, loop, when
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.registers import Register, across, constant, lane_numbers, maximum, minimum, select, vector
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.attention.arguments import Problem
from pdlib.cpu.generated.attention.rows import Rows, vectors_of

# Models often close keys with the lowest finite number. Beside one key with an ordinary bias, such a key weighs 0.
_VANISHING_BIAS, _ORDINARY_BIAS = -1e38, -1e30


def biased(scores: Register, bias: Register) -> Register:
    """Scores under a mask. That of a closed key is -inf, even if it was NaN."""
    return select(bias.eq(-math.inf), -math.inf, scores + bias)


class Mask:
    """The mask of some queries of one head, as a bias that is -inf for closed keys."""

    def __init__(
        self, problem: Problem, sample: Register, head: Register, first_query: Register, queries: Register
    ) -> None:
        self._settings = problem.settings
        tensor = problem.tensors["mask"]
        self.rows = tensor.at(sample, head, first_query)
        self.distinct_rows = select(tensor.row_stride.eq(0), 1, queries)

    def bias(self, query: Register, key: Register, inside: Register | None) -> Register:
        """A vector along the keys. The lanes that are not `inside` are closed."""
        if self._settings.has_one_column:
            return (
                vector(self.one_bias(query, key))
                if inside is None
                else select(inside, self.one_bias(query, key), -math.inf)
            )
        row = self.rows.row(query)
        return _as_bias(row.load(key, inside, -math.inf if row.kind == "f32" else 0))

    def one_bias(self, query: Register | int, key: Register | int) -> Register:
        """A scalar."""
        return _as_bias(self.rows.row(query)[0 if self._settings.has_one_column else key])

    def copy(self, first_key: Register, count: Register, biases: Pointer, stride: int) -> None:
        """Write each query's biases for a block of keys, in whole vectors."""
        with loop(0, self.distinct_rows) as query:
            for key, inside in in_vectors(0, count):
                biases.store(query * stride + key, self.bias(query, first_key + key, inside))

    def survey(self, keys: Rows, first_key: Register, count: Register) -> tuple[Register, Register]:
        """How many keys of a block come up to the last that has any weight, and whether any of those has a bias."""
        lanes, floor = target().lanes, self._floor()
        ends, first_biased = Variable(constant(0, "s32", lanes)), Variable(vector(count.to("s32")))
        with loop(0, self.distinct_rows) as query:
            for key, inside in in_vectors(0, count):
                bias, positions = self.bias(query, first_key + key, inside), lane_numbers() + key.to("s32")
                ends.value = select(bias <= floor, ends.value, maximum(ends.value, positions + 1))
                first_biased.value = select(bias.eq(0.0), first_biased.value, minimum(first_biased.value, positions))
        needed = Variable(across(maximum, ends.value).to("s64"))
        if self._settings.mask_type == "f32":
            with when((floor > -math.inf) & (needed.value < count)):  # a finite bias does not hide a NaN
                is_finite = _is_finite(
                    keys.after(first_key + needed.value), count - needed.value, self._settings.key_width
                )
                needed.value = select(is_finite, needed.value, count)
        return needed.value, across(minimum, first_biased.value).to("s64") < needed.value

    def _floor(self) -> Register:
        """The largest bias that leaves a key no weight. Every query sees the first key, so that is the one to ask."""
        floor = Variable(_VANISHING_BIAS if self._settings.mask_type == "f32" else -math.inf)
        if self._settings.mask_type == "f32":
            with loop(0, self.distinct_rows) as query:
                floor.value = select(self.one_bias(query, 0) > _ORDINARY_BIAS, floor.value, -math.inf)
        return floor.value


def _as_bias(values: Register) -> Register:
    return values if values.is_float else select(values.ne(0), 0.0, -math.inf)


def _is_finite(rows: Rows, count: Register, width: int) -> Register:
    total = Variable(vector(0.0))
    with loop(0, count) as number:
        first, *others = vectors_of(rows.row(number), width)
        total.value = total.value + sum(others, first)
    return abs(across(Register.__add__, total.value)) < math.inf
