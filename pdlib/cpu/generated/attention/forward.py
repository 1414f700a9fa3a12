"""Attention for many queries: a block of them meets the keys block by block, under a running maximum."""

import math
from collections.abc import Mapping
from functools import lru_cache

from pdlib.cpu.codegen.control import loop
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.registers import Register, maximum, vector
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.attention.arguments import Problem, Settings, own_room, unravelled
from pdlib.cpu.generated.attention.pairs import paired
from pdlib.cpu.generated.attention.products import (
    KEY_BLOCK,
    QUERY_BLOCK,
    add_weighted_rows,
    clear,
    padded_width,
    panel_width,
)
from pdlib.cpu.generated.attention.rows import store_vectors, vectors_of
from pdlib.cpu.generated.attention.scores import QueryBlock, alternating, room_for_scores
from pdlib.cpu.generated.attention.softmax import final_total, normalised, reciprocal, shift_for, weight
from pdlib.cpu.generated.sizes import blocks_in


@lru_cache(maxsize=64)
def forward_room(settings: Settings) -> dict[str, int]:
    """The arrays of one thread."""
    return {
        **room_for_scores(settings),
        "panel": KEY_BLOCK * panel_width(settings.value_width),
        "sums": QUERY_BLOCK * padded_width(settings.value_width),
        **dict.fromkeys(("largest", "totals", "factors"), QUERY_BLOCK),
    }


def forward(launch: Launch, settings: Settings) -> None:
    """The threads share the blocks of queries in `rounds`, so that each can get its part of every sample."""
    problem, room = Problem(launch, settings), own_room(launch, forward_room(settings))
    block_size, rounds = launch.integers(2)
    blocks = blocks_in(problem.queries, block_size)
    inner_sizes = problem.groups, problem.group_size, blocks
    items = problem.batch * problem.groups * problem.group_size * blocks // rounds
    with loop(0, rounds) as this_round:
        seat = (launch.thread + this_round) % launch.threads  # the longer shares go to each thread in turn
        with loop(seat * items // launch.threads, (seat + 1) * items // launch.threads) as item:
            sample, group, member, number = unravelled(this_round * items + item, inner_sizes)
            first = alternating(number, blocks) * block_size
            _attend(problem, room, QueryBlock(problem, room, sample, group, member, first, block_size))


def _attend(problem: Problem, room: Mapping[str, Pointer], block: QueryBlock) -> None:
    lanes, width = target().lanes, problem.settings.value_width
    clear(room["sums"], block.count, width)
    with loop(0, block.count, lanes) as query:
        room["largest"].store(query, vector(-math.inf))
        room["totals"].store(query, vector(0.0))
    with block.key_blocks() as (first_key, count):
        with loop(0, block.count, lanes) as query:
            _weigh(room, query, count, problem.settings.is_bf16)
        add_weighted_rows(
            room["sums"],
            block.count,
            lambda query, key: (room["scores"] + query)[key * QUERY_BLOCK],
            block.values.after(first_key),
            count,
            width,
            panel=room["panel"],
            kept=room["factors"],
            nonzero_terms=lambda queries: problem.visible_keys(block.first + queries) - first_key,
            in_pairs=problem.settings.is_bf16,
        )
    _write(problem, room, block)


def _weigh(room: Mapping[str, Pointer], query: Register, count: Register, in_pairs: bool) -> None:
    """Turn the scores of a vector of queries into weights, and note by what factor the earlier ones shrink."""
    scores, before = room["scores"] + query, room["largest"].load(query)
    largest = Variable(before)
    for spare in range(3):
        (scores + count * QUERY_BLOCK).store(spare * QUERY_BLOCK, vector(-math.inf))
    with loop(0, count, 4) as key:  # in fours, so that one comparison need not wait for the last
        four = [(scores + key * QUERY_BLOCK).load(number * QUERY_BLOCK) for number in range(4)]
        largest.value = maximum(largest.value, maximum(maximum(*four[:2]), maximum(*four[2:])))
    shift, total = shift_for(largest.value), Variable(vector(0.0))
    if in_pairs:
        with loop(0, (count + 1) // 2) as pair:  # a spare row completes the last, with a weight of 0
            even, odd = (weight(scores.load((2 * pair + half) * QUERY_BLOCK), shift) for half in (0, 1))
            scores.store(pair * QUERY_BLOCK, paired(even, odd))
            total.value = total.value + (even + odd)
    else:
        with loop(0, count) as key:
            weights = weight(scores.load(key * QUERY_BLOCK), shift)
            scores.store(key * QUERY_BLOCK, weights)
            total.value = total.value + weights
    factor = weight(before, shift)
    room["largest"].store(query, largest.value)
    room["factors"].store(query, factor)
    room["totals"].store(query, room["totals"].load(query) * factor + total.value)


def _write(problem: Problem, room: Mapping[str, Pointer], block: QueryBlock) -> None:
    settings = problem.settings
    lanes, width, dst = target().lanes, settings.value_width, block.rows("dst")
    with loop(0, block.count, lanes) as query:
        totals = final_total(room["totals"].load(query), room["largest"].load(query), vector(problem.nan_up_to))
        room["totals"].store(query, totals)
        room["factors"].store(query, reciprocal(totals))
    with loop(0, block.count) as query:
        sums, factor = room["sums"] + query * padded_width(width), vector(room["factors"][query])
        store_vectors(dst.row(query), width, [normalised(part, factor) for part in vectors_of(sums, width)])
        if "statistics" in settings.tensors:
            statistics = block.rows("statistics").row(query)
            statistics[0], statistics[1] = shift_for(room["largest"][query]), room["totals"][query]
