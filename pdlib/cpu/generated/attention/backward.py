"""The gradients of attention. The weights are worked out again, block by block, from the statistics.

One thread adds up the key and value gradients of a group. With too few groups for the threads, the blocks of queries
are dealt to several parts, whose sums are added in order at the end.
"""

import math
from collections.abc import Mapping
from functools import lru_cache

from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.dots import to_bf16
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable, first_lanes
from pdlib.cpu.codegen.registers import Operand, Register, across, as_register, select, vector
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.attention.arguments import Problem, Settings, own_room, unravelled
from pdlib.cpu.generated.attention.pairs import OVERFLOWS_BF16, paired, paired_rows, rounded, words_in_row
from pdlib.cpu.generated.attention.products import (
    KEY_BLOCK,
    QUERY_BLOCK,
    add_weighted_rows,
    clear,
    dot_products,
    padded_width,
    panel_width,
    turn,
    turned_size,
)
from pdlib.cpu.generated.attention.rows import Rows, lane_products, store_columns, store_vectors, vectors_of
from pdlib.cpu.generated.attention.scores import SCORES_SIZE, QueryBlock, alternating, room_for_scores
from pdlib.cpu.generated.attention.softmax import reciprocal, weight
from pdlib.cpu.generated.sizes import blocks_in


@lru_cache(maxsize=64)
def backward_room(settings: Settings) -> dict[str, int]:
    """The arrays of one thread."""
    in_bf16 = {
        "paired_values": KEY_BLOCK * words_in_row(settings.value_width),
        **dict.fromkeys(("paired_scores", "paired_diff_scores"), SCORES_SIZE // 2),
    }
    return {
        **room_for_scores(settings),
        **(in_bf16 if settings.is_bf16 else {}),
        "turned_diff_dst": turned_size(settings.value_width),
        "diff_scores": SCORES_SIZE,
        "panel": max(KEY_BLOCK, QUERY_BLOCK) * max(panel_width(settings.key_width), panel_width(settings.value_width)),
        "diff_query": QUERY_BLOCK * padded_width(settings.key_width),
        **dict.fromkeys(("shifts", "factors", "means"), QUERY_BLOCK),
    }


def sums_per_key(settings: Settings) -> int:
    """The f32 that one part keeps for each key."""
    return padded_width(settings.key_width) + padded_width(settings.value_width)


class _Sums:
    """One part's gradients of the keys and values of a group. Parts lie `size` apart."""

    def __init__(self, start: Pointer, problem: Problem, number: Register) -> None:
        settings = problem.settings
        self.size = problem.keys * sums_per_key(settings)
        self.keys = Rows(start + number * self.size, padded_width(settings.key_width))
        self.values = Rows(self.keys.row(problem.keys), padded_width(settings.value_width))


def backward(launch: Launch, settings: Settings) -> None:
    """The sums have a place for each part of each group, or for each thread where groups are not divided."""
    problem, room = Problem(launch, settings), own_room(launch, backward_room(settings))
    all_sums, parts, units = launch.pointer(), launch.integer(), problem.batch * problem.groups
    blocks = blocks_in(problem.queries, QUERY_BLOCK)
    items = problem.group_size * blocks
    with loop(*launch.share(units * parts)) as task:
        sample, group, part = unravelled(task, (problem.groups, parts))
        sums = _Sums(all_sums, problem, select(parts > 1, task, launch.thread))
        clear(sums.keys.start, problem.keys, settings.key_width)
        clear(sums.values.start, problem.keys, settings.value_width)
        with loop(part * items // parts, (part + 1) * items // parts) as item:
            member, number = unravelled(item, (blocks,))
            first = alternating(number, blocks) * QUERY_BLOCK
            block = QueryBlock(problem, room, sample, group, member, first, as_register(QUERY_BLOCK))
            _differentiate(problem, room, block, sums)
        with when(parts.eq(1)):
            _write_sums(problem, sample, group, sums, 1, (as_register(0), problem.keys))
    with when(parts > 1):
        launch.barrier()
        with loop(0, units) as unit:
            sample, group = unravelled(unit, (problem.groups,))
            _write_sums(
                problem, sample, group, _Sums(all_sums, problem, unit * parts), parts, launch.share(problem.keys)
            )


def _differentiate(problem: Problem, room: Mapping[str, Pointer], block: QueryBlock, sums: _Sums) -> None:
    key_width, value_width, in_pairs = (
        problem.settings.key_width,
        problem.settings.value_width,
        problem.settings.is_bf16,
    )
    diff_dst, diff_query = block.rows("diff_dst"), Rows(room["diff_query"], padded_width(key_width))
    _read_statistics(room, block, problem.settings)
    turn(diff_dst, block.count, value_width, room["turned_diff_dst"], in_pairs=in_pairs)
    clear(diff_query.start, block.count, key_width)
    with block.key_blocks() as (first_key, count):

        def add_to_keys(totals: Rows, name: str, rows: Rows, width: int) -> None:
            factors = _paired_queries(room, name) if in_pairs else Rows(room[name], QUERY_BLOCK)
            add_weighted_rows(
                totals.row(first_key),
                count,
                lambda key, query: factors.row(key)[query],
                *(rows, block.count, width),
                panel=room["panel"],
                in_pairs=in_pairs,
            )

        values = block.values.after(first_key)
        values = paired_rows(values, count, value_width, room["paired_values"]) if in_pairs else values
        dot_products(
            values, count, value_width, room["turned_diff_dst"], block.count, room["diff_scores"], in_pairs=in_pairs
        )
        _through_softmax(problem, room, block.count, count)
        add_to_keys(sums.values, "scores", diff_dst, value_width)
        add_to_keys(sums.keys, "diff_scores", block.rows("query"), key_width)
        add_weighted_rows(
            diff_query.start,
            block.count,
            lambda query, key: (room["diff_scores"] + query)[key * QUERY_BLOCK],
            *(block.keys.after(first_key), count, key_width),
            panel=room["panel"],
            nonzero_terms=lambda queries: problem.visible_keys(block.first + queries) - first_key,
            # A closed key must not spread its NaN, and an open one has already spoilt the weights.
            adjust=lambda keys: select(abs(keys) < (OVERFLOWS_BF16 if in_pairs else math.inf), keys, 0.0),
            in_pairs=in_pairs,
        )
    with loop(0, block.count) as query:
        store_vectors(block.rows("diff_query").row(query), key_width, vectors_of(diff_query.row(query), key_width))


def _read_statistics(room: Mapping[str, Pointer], block: QueryBlock, settings: Settings) -> None:
    """Also find each query's mean of the gradients of its weights, which is `dst @ diff_dst`."""
    width = settings.value_width
    with loop(0, block.count, target().lanes) as query:
        for name in ("shifts", "factors", "means"):
            room[name].store(query, vector(0.0))
    with loop(0, block.count) as query:
        statistics, dst, diff_dst = (block.rows(name).row(query) for name in ("statistics", "dst", "diff_dst"))
        room["shifts"][query], room["factors"][query] = statistics[0], reciprocal(statistics[1])
        # The mean is taken from those gradients, so it must be made from the same factors.
        factors = [rounded(part) if settings.is_bf16 else part for part in vectors_of(diff_dst, width)]
        room["means"][query] = across(Register.__add__, lane_products(factors, dst, width))


def _through_softmax(problem: Problem, room: Mapping[str, Pointer], queries: Register, keys: Register) -> None:
    """Turn scores into weights, and the gradients of the weights into those of the unscaled scores.

    In bf16 both go to `_paired_queries`, and `diff_scores` gets a row for every two keys.
    """
    with loop(0, queries, target().lanes) as query:
        shift, factor, mean = (room[name].load(query) for name in ("shifts", "factors", "means"))

        def results_for(key: Register) -> dict[str, Register]:
            at = key * QUERY_BLOCK + query
            weights = weight(room["scores"].load(at), shift) * factor
            return {"scores": weights, "diff_scores": weights * (room["diff_scores"].load(at) - mean) * problem.scale}

        if not problem.settings.is_bf16:
            with loop(0, keys) as key:
                for name, values in results_for(key).items():
                    room[name].store(key * QUERY_BLOCK + query, values)
        else:
            is_query = first_lanes(queries - query)
            with loop(0, (keys + 1) // 2) as pair:
                even, odd = results_for(2 * pair), results_for(2 * pair + 1)
                # What completes the last pair, of queries or of keys, may hold anything, so it is made 0.
                for key, results in (2 * pair, even), (2 * pair + 1, odd):
                    for name, values in results.items():
                        halves = to_bf16(select(is_query, values, 0.0))
                        _paired_queries(room, name).row(key).to("u16").store(query, halves)
                second = select(2 * pair + 1 < keys, odd["diff_scores"], 0.0)
                room["diff_scores"].store(pair * QUERY_BLOCK + query, paired(even["diff_scores"], second))


def _paired_queries(room: Mapping[str, Pointer], name: str) -> Rows:
    """The bf16 copy of an array of scores, with a row for each key and a word for every two queries."""
    return Rows(room[f"paired_{name}"], QUERY_BLOCK // 2)


def _write_sums(
    problem: Problem, sample: Register, group: Register, sums: _Sums, parts: Operand, keys: tuple[Register, Register]
) -> None:
    settings = problem.settings
    for name, rows, width in (
        ("diff_key", sums.keys, settings.key_width),
        ("diff_value", sums.values, settings.value_width),
    ):
        gradient = problem.tensors[name].at(sample, group)
        with loop(*keys) as key, loop(0, width, target().lanes) as column:
            total = Variable(rows.row(key).load(column))
            with loop(1, parts) as part:
                total.value = total.value + rows.row(key).load(part * sums.size + column)
            store_columns(gradient.row(key), column, width, total.value)
