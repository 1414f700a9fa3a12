"""Attention for a few queries. Reading the keys and values is the work, so all heads of a group share one reading.

The blocks of keys may be dealt to several parts. Each part leaves a record for each query, and those are merged.
"""

import math
from collections.abc import Mapping
from functools import lru_cache

from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable, first_lanes
from pdlib.cpu.codegen.registers import Register, across, as_register, maximum, minimum, select, shuffle, vector
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.attention.arguments import Problem, Settings, own_room, unravelled
from pdlib.cpu.generated.attention.masks import Mask, biased
from pdlib.cpu.generated.attention.products import add_weighted_rows, clear, padded_width
from pdlib.cpu.generated.attention.rows import (
    Rows,
    clamped_rows,
    lane_products,
    prefetch_rows,
    store_vectors,
    vectors_of,
)
from pdlib.cpu.generated.attention.softmax import final_total, normalised, reciprocal, shift_for, weight
from pdlib.cpu.generated.sizes import LINE, rounded_up

DECODING_KEY_BLOCK = 128
MOST_DECODED_ROWS = 256  # queries, over all the heads of a group


@lru_cache(maxsize=64)
def decoding_room(settings: Settings) -> dict[str, int]:
    """The arrays of one thread."""
    return {
        "queries": MOST_DECODED_ROWS * rounded_up(settings.key_width, LINE),
        "scores": MOST_DECODED_ROWS * DECODING_KEY_BLOCK,
        "factors": MOST_DECODED_ROWS,
    }


def record_size(settings: Settings) -> int:
    """The f32 that a part leaves for one query."""
    return rounded_up(padded_width(settings.value_width), LINE) + 2 * LINE


class _Records:
    """What one part found for the rows of one group: weighted sums, and a vector each of totals and of the largest."""

    def __init__(self, start: Pointer, problem: Problem, number: Register) -> None:
        rows = problem.group_size * problem.queries
        self.totals = start + number * rows * record_size(problem.settings)
        self.largest, self.sums = self.totals + rows * LINE, self.totals + rows * (2 * LINE)


def decoding(launch: Launch, settings: Settings) -> None:
    """A thread keeps its blocks as the keys grow from call to call, and so finds them in its own cache."""
    problem, room = Problem(launch, settings), own_room(launch, decoding_room(settings))
    records, parts, units = launch.pointer(), launch.integer(), problem.batch * problem.groups
    with loop(*launch.share(parts * units)) as item:
        part, sample, group = unravelled(item, (problem.batch, problem.groups))
        _Group(problem, room, sample, group, _Records(records, problem, item)).attend(part, parts)
    with when(parts > 1):
        launch.barrier()
    with loop(*launch.share(units)) as unit:
        _merge(problem, records, unit, parts)


class _Group:
    """The queries of all the heads that read one group, as the rows of one matrix."""

    def __init__(
        self, problem: Problem, room: Mapping[str, Pointer], sample: Register, group: Register, records: _Records
    ) -> None:
        self._problem, self._settings, self._records = problem, problem.settings, records
        self._sample, self._first_head = sample, group * problem.group_size
        self._rows = problem.group_size * problem.queries
        self._keys, self._values = (problem.tensors[name].at(sample, group) for name in ("key", "value"))
        self._queries = Rows(room["queries"], rounded_up(problem.settings.key_width, LINE))
        self._scores, self._factors = Rows(room["scores"], DECODING_KEY_BLOCK), room["factors"]

    def attend(self, part: Register, parts: Register) -> None:
        """Fill the records from every `parts`-th block of keys."""
        problem = self._problem
        self._start()
        visible = problem.visible_keys(problem.queries)
        with loop(part * DECODING_KEY_BLOCK, visible, parts * DECODING_KEY_BLOCK) as first_key:
            count = self._needed_keys(first_key, minimum(visible - first_key, DECODING_KEY_BLOCK))
            with when(count > 0):
                self._score(first_key, count)
                with loop(0, problem.group_size) as member, loop(0, problem.queries) as query:
                    self._weigh(member, query, first_key, count)
                add_weighted_rows(
                    self._records.sums,
                    self._rows,
                    lambda row, key: self._scores.row(minimum(row, self._rows - 1))[key],
                    self._values.after(first_key),
                    count,
                    self._settings.value_width,
                    kept=self._factors,
                )

    def _start(self) -> None:
        problem, width = self._problem, self._settings.key_width
        clear(self._records.sums, self._rows, self._settings.value_width)
        with loop(0, problem.group_size) as member, loop(0, problem.queries) as query:
            row = member * problem.queries + query
            source = problem.tensors["query"].at(self._sample, self._first_head + member, query).start
            store_vectors(self._queries.row(row), width, [part * problem.scale for part in vectors_of(source, width)])
            self._records.totals.store(row * LINE, vector(0.0))
            self._records.largest.store(row * LINE, vector(-math.inf))

    def _mask(self, member: Register) -> Mask:
        return Mask(self._problem, self._sample, self._first_head + member, as_register(0), self._problem.queries)

    def _needed_keys(self, first_key: Register, count: Register) -> Register:
        if not self._settings.mask_type:
            return count
        needed, is_shared = Variable(0), self._problem.tensors["mask"].head_stride.eq(0)
        with loop(0, select(is_shared, 1, self._problem.group_size)) as member:
            needed.value = maximum(needed.value, self._mask(member).survey(self._keys, first_key, count)[0])
        return needed.value

    def _score(self, first_key: Register, count: Register) -> None:
        lanes, width = target().lanes, self._settings.key_width
        with loop(0, count, lanes) as key:
            starts = clamped_rows(self._keys.after(first_key + key), count - key, lanes)
            prefetch_rows(self._values.after(first_key + key), lanes, self._settings.value_width, 2)
            with loop(0, self._rows) as row:
                query = vectors_of(self._queries.row(row), width)
                self._scores.row(row).store(key, _sum_of_each([lane_products(query, start, width) for start in starts]))

    def _weigh(self, member: Register, query: Register, first_key: Register, count: Register) -> None:
        lanes, records, row = target().lanes, self._records, member * self._problem.queries + query
        scores, before = self._scores.row(row), records.largest.load(row * LINE)
        visible = minimum(self._problem.visible_keys(query + 1) - first_key, count)
        mask, largest = self._mask(member) if self._settings.mask_type else None, Variable(before)
        with loop(0, count, lanes) as key:
            values, inside = scores.load(key), first_lanes(visible - key)
            values = (
                biased(values, mask.bias(query, first_key + key, inside)) if mask else select(inside, values, -math.inf)
            )
            scores.store(key, values)
            largest.value = maximum(largest.value, values)
        after = vector(across(maximum, largest.value))
        shift = shift_for(after)
        factor, total = weight(before, shift), Variable(vector(0.0))
        with loop(0, count, lanes) as key:
            weights = weight(scores.load(key), shift)
            scores.store(key, weights)
            total.value = total.value + weights
        self._factors[row] = factor[0]
        records.largest.store(row * LINE, after)
        records.totals.store(row * LINE, records.totals.load(row * LINE) * factor + total.value)


def _sum_of_each(vectors: list[Register]) -> Register:
    """The vector whose lanes are the sums of the lanes of each of `vectors`."""
    lanes = len(vectors)
    while len(vectors) > 1:
        vectors = [
            shuffle(first, second, range(0, 2 * lanes, 2)) + shuffle(first, second, range(1, 2 * lanes, 2))
            for first, second in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


def _merge(problem: Problem, start: Pointer, unit: Register, parts: Register) -> None:
    width, (sample, group) = problem.settings.value_width, unravelled(unit, (problem.groups,))
    columns = range(0, width, target().lanes)

    def records_of(part: Register) -> _Records:
        return _Records(start, problem, part * problem.batch * problem.groups + unit)

    with loop(0, problem.group_size) as member, loop(0, problem.queries) as query:
        row, largest = member * problem.queries + query, Variable(vector(-math.inf))
        with loop(0, parts) as part:
            largest.value = maximum(largest.value, records_of(part).largest.load(row * LINE))
        total, sums = Variable(vector(0.0)), [Variable(vector(0.0)) for _ in columns]
        with loop(0, parts) as part:
            records = records_of(part)
            factor = weight(records.largest.load(row * LINE), shift_for(largest.value))
            total.value = total.value + factor * records.totals.load(row * LINE)
            for column, merged in zip(columns, sums, strict=True):
                merged.value = merged.value + factor * (records.sums + row * padded_width(width)).load(column)
        factor = reciprocal(
            across(Register.__add__, final_total(total.value, largest.value, vector(problem.nan_up_to)))
        )
        dst = problem.tensors["dst"].at(sample, group * problem.group_size + member, query).start
        store_vectors(dst, width, [normalised(merged.value, factor) for merged in sums])
