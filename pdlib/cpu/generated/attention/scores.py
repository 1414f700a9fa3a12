"""The scores of a block of queries, one block of keys after another. Both passes get the same bits from here."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.memory import Pointer
from pdlib.cpu.codegen.registers import Register, lane_numbers, maximum, minimum, select
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.attention.arguments import Problem, Settings
from pdlib.cpu.generated.attention.masks import Mask, biased
from pdlib.cpu.generated.attention.pairs import paired_rows, words_in_row
from pdlib.cpu.generated.attention.products import KEY_BLOCK, QUERY_BLOCK, SPARE_ROWS, dot_products, turn, turned_size
from pdlib.cpu.generated.attention.rows import Rows, prefetch_rows

SCORES_SIZE = (KEY_BLOCK + SPARE_ROWS) * QUERY_BLOCK


def room_for_scores(settings: Settings) -> dict[str, int]:
    """The arrays that a `QueryBlock` needs."""
    biases = dict.fromkeys(("biases", "turned_biases") if settings.mask_type else (), KEY_BLOCK * QUERY_BLOCK)
    keys = {"paired_keys": KEY_BLOCK * words_in_row(settings.key_width)} if settings.is_bf16 else {}
    return {"turned_queries": turned_size(settings.key_width), "scores": SCORES_SIZE, **biases, **keys}


def alternating(number: Register, count: Register) -> Register:
    """The first, the last, the second and so on, so that all runs of causal blocks are about the same work."""
    return select((number & 1).eq(0), number >> 1, count - 1 - (number >> 1))


class QueryBlock:
    """Up to `size` queries of one head, from `first` on."""

    def __init__(
        self,
        problem: Problem,
        room: Mapping[str, Pointer],
        sample: Register,
        group: Register,
        member: Register,
        first: Register,
        size: Register,
    ) -> None:
        self._problem, self._room, self._sample = problem, room, sample
        self._head = group * problem.group_size + member
        self.first, self.count = first, minimum(size, problem.queries - first)
        self.keys, self.values = (problem.tensors[name].at(sample, group) for name in ("key", "value"))
        self._mask = Mask(problem, sample, self._head, first, self.count) if problem.settings.mask_type else None

    def rows(self, name: str) -> Rows:
        """These queries' part of a tensor."""
        return self._problem.tensors[name].at(self._sample, self._head, self.first)

    @contextmanager
    def key_blocks(self) -> Iterator[tuple[Register, Register]]:
        """A loop that fills the room's scores and gives their first key and their number. It skips closed keys."""
        problem, room, settings = self._problem, self._room, self._problem.settings
        turn(
            self.rows("query"), self.count, settings.key_width, room["turned_queries"], problem.scale, settings.is_bf16
        )
        visible = problem.visible_keys(self.first + self.count)
        with loop(0, visible, KEY_BLOCK) as first_key:
            count = minimum(visible - first_key, KEY_BLOCK)
            if self._mask:
                count, has_bias = self._mask.survey(self.keys, first_key, count)
            with when(count > 0):
                self._multiply(first_key, count)
                if self._mask:
                    with when(has_bias):
                        self._add_bias(self._mask, first_key, count)
                self._close_later_keys(first_key, count)
                yield first_key, count

    def _multiply(self, first_key: Register, count: Register) -> None:
        room, settings = self._room, self._problem.settings
        keys, width = self.keys.after(first_key), settings.key_width

        def upcoming(key: Register, height: int) -> None:
            prefetch_rows(self.values.after(first_key + key), height, settings.value_width, 2)
            if settings.is_bf16:
                prefetch_rows(keys.after(key + KEY_BLOCK), height, width, 2)

        rows = paired_rows(keys, count, width, room["paired_keys"]) if settings.is_bf16 else keys
        dot_products(rows, count, width, room["turned_queries"], self.count, room["scores"], upcoming, settings.is_bf16)

    def _add_bias(self, mask: Mask, first_key: Register, count: Register) -> None:
        lanes, room, scores = target().lanes, self._room, self._room["scores"]
        with when(mask.distinct_rows.eq(1)), loop(0, count) as key:
            bias, row = mask.one_bias(0, first_key + key), scores + key * QUERY_BLOCK
            with when(bias.ne(0.0)), loop(0, self.count, lanes) as query:
                row.store(query, biased(row.load(query), bias))
        with when(mask.distinct_rows > 1):
            mask.copy(first_key, count, room["biases"], KEY_BLOCK)
            with loop(0, count, lanes) as key:
                turn(Rows(room["biases"] + key, KEY_BLOCK), self.count, lanes, room["turned_biases"])
                with loop(0, self.count, lanes) as query, loop(0, minimum(count - key, lanes)) as number:
                    place = scores + ((key + number) * QUERY_BLOCK + query)
                    place.store(0, biased(place.load(), room["turned_biases"].load(number * QUERY_BLOCK + query)))

    def _close_later_keys(self, first_key: Register, count: Register) -> None:
        with loop(0, self.count, target().lanes) as query:
            last_seen = self.first + query + self._problem.lookahead - first_key  # by the first lane
            with loop(maximum(last_seen + 1, 0), count) as key:
                place = self._room["scores"] + (key * QUERY_BLOCK + query)
                place.store(0, select(lane_numbers() < (key - last_seen).to("s32"), -math.inf, place.load()))
