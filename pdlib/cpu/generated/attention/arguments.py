"""What all attention kernels are compiled for, and what they are told when they run."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer
from pdlib.cpu.codegen.registers import Operand, Register, as_register, minimum
from pdlib.cpu.generated.attention.rows import Rows
from pdlib.cpu.generated.sizes import LINE, rounded_up
from pdlib.cpu.kernel import Places
from pdlib.cpu.runtime.program import Ref
from pdlib.desc.array_ops.attention import LOWEST, Attention
from pdlib.desc.op import Descs


class Settings(NamedTuple):
    """`tensors` names those of the pass. A mask that `has_one_column` broadcasts along the keys.

    With `is_bf16`, which `decoding` does not take, the factors of every product are rounded.
    """

    tensors: tuple[str, ...]
    key_width: int
    value_width: int
    mask_type: str | None
    has_one_column: bool
    is_bf16: bool = False


class Heads(NamedTuple):
    """A matrix for each sample and head."""

    start: Pointer
    sample_stride: Register
    head_stride: Register
    row_stride: Register

    def at(self, sample: Register, head: Register, first_row: Operand = 0) -> Rows:
        """One of the matrices, from a row on."""
        start = self.start + (sample * self.sample_stride + head * self.head_stride)
        return Rows(start, self.row_stride).after(first_row)


def problem_arguments(op: Attention, mds: Descs, at: Places) -> list[Ref | int | float]:
    """What `Problem` reads."""
    (batch, heads, queries, _), (_, groups, keys, _) = mds["query"].shape, mds["key"].shape
    lookahead = 0 if op.is_causal else keys
    arguments: list[Ref | int | float] = [float(op.scale), LOWEST if op.nan_if_closed else math.nan]
    arguments += [batch, groups, heads // groups, queries, keys, lookahead]
    for name, md in mds.items():
        shape, strides = md.shape, md.element_strides
        arguments += [at[name], *(strides[axis] if shape[axis] > 1 else 0 for axis in range(3))]
    return arguments


class Problem:
    """The sizes and the tensors of a call, inside the kernel."""

    def __init__(self, launch: Launch, settings: Settings) -> None:
        self.settings, self.scale, self.nan_up_to = settings, launch.real(), launch.real()
        self.batch, self.groups, self.group_size, self.queries, self.keys, self.lookahead = launch.integers(6)
        self.tensors = {
            name: Heads(
                launch.pointer("u8" if (name, settings.mask_type) == ("mask", "bool") else "f32"), *launch.integers(3)
            )
            for name in settings.tensors
        }

    def visible_keys(self, queries: Register) -> Register:
        """How many keys the positions of the first `queries` queries let them see."""
        return minimum(self.keys, queries + self.lookahead)


def room_size(sizes: Mapping[str, int]) -> int:
    """The f32 that one thread's arrays take."""
    return sum(rounded_up(size, LINE) for size in sizes.values())


def own_room(launch: Launch, sizes: Mapping[str, int]) -> dict[str, Pointer]:
    """This thread's arrays, in the scratch that is the next argument."""
    place, room = launch.pointer() + launch.thread * room_size(sizes), {}
    for name, size in sizes.items():
        room[name], place = place, place + rounded_up(size, LINE)
    return room


def unravelled(number: Register, inner_sizes: Sequence[Operand]) -> list[Register]:
    """The position of an item in C order. The size of the outermost axis is not needed."""
    position = []
    for size in reversed(inner_sizes):
        position.append(number % as_register(size))
        number = number // size
    return [number, *reversed(position)]
