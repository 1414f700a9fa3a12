"""Chooses the attention kernel for a request, and how the threads divide its work."""

import math
from collections.abc import Callable
from typing import NamedTuple

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.attention.arguments import Settings, problem_arguments, room_size
from pdlib.cpu.generated.attention.backward import backward, backward_room, sums_per_key
from pdlib.cpu.generated.attention.decoding import (
    DECODING_KEY_BLOCK,
    MOST_DECODED_ROWS,
    decoding,
    decoding_room,
    record_size,
)
from pdlib.cpu.generated.attention.forward import forward, forward_room
from pdlib.cpu.generated.attention.products import QUERY_BLOCK
from pdlib.cpu.kernel import Kernel, Places
from pdlib.cpu.runtime.program import Program
from pdlib.cpu.runtime.threads import threads_for_work
from pdlib.desc.array_ops.attention import Attention
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import Descs
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

LANES_PER_DECODED_QUERY = 4  # queries that fill at most this share of a vector are decoded
FEWEST_DECODED_KEYS = 64  # for more than one query
EVEN_SHARE = 4  # with this many items for each thread, they are not divided further
_DECODING_COST, _BACKWARD_COST = 4, 2.5  # of a multiply-add, against those of the forward pass


class _Schedule(NamedTuple):
    """A kernel and its last arguments. Sizes count f32: `room` is for each thread and `shared` for all of them."""

    name: str
    body: Callable[[Launch, Settings], None]
    threads: int
    room: int
    shared: int
    arguments: tuple[int, ...]


def attention_kernel(request: Request) -> Kernel:
    """Takes every layout whose rows are contiguous. Both passes of training need the same `fpmath_mode`."""
    op = request.op
    assert isinstance(op, Attention)
    for name, md in request.mds.items():
        if md.ndim != 4 or md.data_type not in (("f32", "bool") if name == "mask" else ("f32",)):
            raise UnimplementedError("it covers only four axes of f32, with a mask of f32 or bool")
    mds = {name: md if _has_contiguous_rows(md) else md.plain() for name, md in request.mds.items()}
    (batch, heads, queries, key_width), (_, groups, keys, value_width) = mds["query"].shape, mds["value"].shape
    mask = mds.get("mask")
    has_one_column = mask is not None and mask.shape[3] < keys
    is_bf16 = request.attr.fpmath_mode == "bf16" and target().has_bf16
    settings = Settings(tuple(mds), key_width, value_width, mask.data_type if mask else None, has_one_column, is_bf16)
    work = batch * heads * queries * keys * (key_width + value_width)
    is_few = queries == 1 or (queries * LANES_PER_DECODED_QUERY <= target().lanes and keys >= FEWEST_DECODED_KEYS)
    if not request.is_fwd:
        schedule = _backward_schedule(mds, settings, threads_for_work(work * _BACKWARD_COST))
    # Training never decodes, because the backward pass must find the very same scores again.
    elif is_few and "statistics" not in mds and queries * heads <= MOST_DECODED_ROWS * groups:
        settings = settings._replace(is_bf16=False)
        schedule = _decoding_schedule(mds, settings, threads_for_work(work * _DECODING_COST))
    else:
        schedule = _forward_schedule(mds, settings, threads_for_work(work))

    def emit(program: Program, at: Places) -> None:
        sizes = (schedule.threads * schedule.room, schedule.shared)
        program.add_generated(
            compiled(schedule.body, settings),
            schedule.threads,
            *problem_arguments(op, mds, at),
            *(program.scratch(4 * size) for size in sizes if size),
            *schedule.arguments,
        )

    return Kernel(schedule.name + "_bf16" * settings.is_bf16, mds, emit)


def _has_contiguous_rows(md: MemoryDesc) -> bool:
    return md.is_plain and (md.shape[3] == 1 or md.element_strides[3] == 1)


def _parts(items: int, threads: int, most: int) -> int:
    """Into how many parts, up to `most`, to divide each item so that the threads get like shares."""
    return min(threads // math.gcd(items, threads), -(-EVEN_SHARE * threads // items), most)


def _forward_schedule(mds: Descs, settings: Settings, threads: int) -> _Schedule:
    batch, heads, queries, _ = mds["query"].shape
    block_size = QUERY_BLOCK // _parts(batch * heads * -(-queries // QUERY_BLOCK), threads, 2)
    rounds = mds["mask"].shape[0] if settings.mask_type else 1  # padding makes samples unequal work
    return _Schedule("pdlib:attention", forward, threads, room_size(forward_room(settings)), 0, (block_size, rounds))


def _decoding_schedule(mds: Descs, settings: Settings, threads: int) -> _Schedule:
    (batch, heads, queries, _), (_, groups, keys, _) = mds["query"].shape, mds["key"].shape
    parts = _parts(batch * groups, threads, -(-keys // DECODING_KEY_BLOCK))
    room, records = room_size(decoding_room(settings)), parts * batch * heads * queries * record_size(settings)
    return _Schedule(
        "pdlib:attention_decoding", decoding, min(threads, parts * batch * groups), room, records, (parts,)
    )


def _backward_schedule(mds: Descs, settings: Settings, threads: int) -> _Schedule:
    (batch, heads, queries, _), (_, groups, keys, _) = mds["query"].shape, mds["key"].shape
    parts = _parts(batch * groups, threads, heads // groups * -(-queries // QUERY_BLOCK))
    threads = min(threads, batch * groups * parts)
    sums = (batch * groups * parts if parts > 1 else threads) * keys * sums_per_key(settings)
    return _Schedule("pdlib:attention_backward", backward, threads, room_size(backward_room(settings)), sums, (parts,))
