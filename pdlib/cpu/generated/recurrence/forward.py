"""The forward pass of one layer in one direction.

The input's product is taken for a chunk of steps at once. A workspace holds a (T, N, H) tensor for each of the states
before a step, and then one for each value that the cell keeps.
"""

from typing import cast

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer
from pdlib.cpu.codegen.registers import Register, minimum, select, vector
from pdlib.cpu.generated.recurrence.cells import Cell
from pdlib.cpu.generated.recurrence.panels import MOST_ROWS, Panels, packed
from pdlib.cpu.generated.recurrence.sharing import Division, Share, divided
from pdlib.cpu.generated.recurrence.tensors import (
    FINAL_STATES,
    INITIAL_STATES,
    Sequence,
    State,
    copy,
    each_vector,
    in_rows,
    sequence_words,
    state_words,
)
from pdlib.cpu.kernel import Kernel, Places, zeros
from pdlib.cpu.opaque import workspace_md
from pdlib.cpu.runtime.program import Program, Ref
from pdlib.desc.kinds.rnn.declaration import Rnn
from pdlib.desc.request import Request

NAME = "pdlib:rnn"
CHUNK_ELEMENTS = 2**16  # of a thread's input products, which wait in its cache beside the recurrent weights
FEWEST_CHUNK_ROWS = 48  # because the input weights are read once for each chunk


def forward_kernel(request: Request, cell: Cell) -> Kernel:
    """Takes sequences and states in any strides that keep a row together."""
    mds = {name: packed(md.shape) if name.startswith("weights") else in_rows(md) for name, md in request.mds.items()}
    (steps, batch, channels), hidden = mds["src_layer"].shape, mds["dst_layer"].shape[2]
    is_training, is_reversed = request.prop_kind == "forward_training", cast(Rnn, request.op).direction == "right2left"
    if is_training:
        nbytes = 4 * (cell.states + cell.kept) * steps * batch * hidden
        mds["workspace"] = workspace_md(request, NAME, {"dst_layer": mds["dst_layer"].with_format("any")}, nbytes)
    division = divided(steps, batch, mds["weights_iter"].shape, channels)
    chunk = _steps_of_a_chunk(division, cell)

    def emit(program: Program, at: Places) -> None:
        absent = zeros(4 * hidden)
        words = division.arguments(program, division.band * ((chunk + 1) * cell.gates + cell.states - 1))
        words += [at["weights_layer"], at["weights_iter"], channels, chunk]
        for name in ("src_layer", "dst_layer"):
            words += sequence_words(at[name], steps, mds[name].element_strides, is_reversed)
        for name in ("bias", *INITIAL_STATES[: cell.states], *FINAL_STATES[: cell.states]):
            words += state_words(name, at, mds, absent)
        if is_training:
            words += workspace_words(at["workspace"], division, is_reversed)
        program.add_generated(compiled(_forward, cell, is_training), division.threads, *words)

    return Kernel(NAME, mds, emit)


def workspace_words(place: Ref, division: Division, is_reversed: bool) -> list[Ref | int]:
    """The arguments for `read_workspace`."""
    step = division.batch * division.hidden
    return [*sequence_words(place, division.steps, (step, division.hidden), is_reversed), division.steps * step]


def read_workspace(launch: Launch, cell: Cell) -> list[Sequence]:
    """The workspace's tensors, from the next arguments."""
    first, size = Sequence.read(launch), launch.integer()
    return [first._replace(start=first.start + size * position) for position in range(cell.states + cell.kept)]


def _steps_of_a_chunk(division: Division, cell: Cell) -> int:
    rows = CHUNK_ELEMENTS * (1 if division.splits_batch else division.threads) // (cell.gates * division.hidden)
    return min(max(min(max(rows, FEWEST_CHUNK_ROWS), MOST_ROWS) // division.band, 1), division.steps)


def _forward(launch: Launch, cell: Cell, is_training: bool) -> None:
    share = Share(launch)
    weights_layer, weights_iter, (channels, chunk) = launch.pointer(), launch.pointer(), launch.integers(2)
    src, dst, bias = Sequence.read(launch), Sequence.read(launch), State.read(launch).own(share)
    initial, final = ([State.read(launch) for _ in range(cell.states)] for _ in range(2))
    workspace = read_workspace(launch, cell) if is_training else []

    layer = share.panels(weights_layer, channels, cell.gates)
    recurrent = share.panels(weights_iter, share.hidden, cell.gates)
    of_input, of_state = share.take(chunk * share.band * cell.gates), share.take(share.band * cell.gates)
    private = [State(share.take(share.band), share.pitch) for _ in initial[1:]]  # the other threads read only h
    meeting = share.meeting(share.steps > 1)

    def activate(step: Register, first: Register, samples: Register, h: State, first_row: Register) -> None:
        before, after = [h.own(share), *private], [dst.at(step, first).own(share), *private]
        records = [tensor.at(step, first).own(share) for tensor in workspace]
        for sample, unit, mask in each_vector(share, samples):
            inputs = layer.read(layer.sums_of(of_input, first_row + sample), unit)
            inputs += [vector(0.0)] * (cell.biases - cell.gates)
            inputs = [value + bias.start.load(bias.pitch * row + unit, mask) for row, value in enumerate(inputs)]
            old = [state.row(sample).load(unit, mask) for state in before]
            new, kept = cell.forward(inputs, recurrent.read(recurrent.sums_of(of_state, sample), unit), old)
            for target, value in zip(after + records, new + old + kept, strict=False):
                target.row(sample).store(unit, value, mask)

    for first, samples in share.bands():
        for given, running in zip(initial[1:], private, strict=True):
            copy(share, samples, given.since(first).own(share), running)
        with loop(0, share.steps, chunk) as start:
            stop = minimum(start + chunk, share.steps)
            _multiply_inputs(layer, src, start, stop, first, samples, of_input)
            with loop(start, stop) as step:
                with when(step > 0):
                    meeting.wait()
                h = _either(step.eq(0), initial[0].since(first), dst.at(step - 1, first))
                recurrent.multiply(samples, h.row, of_state, is_reversed=(step & 1).eq(1))
                activate(step, first, samples, h, (step - start) * samples)
        with when(share.splits_units & share.steps.eq(1) & initial[0].start.address.eq(final[0].start.address)):
            launch.barrier()  # the others may still be reading what is about to be overwritten
        for last, wanted in zip([dst.at(share.steps - 1, first).own(share), *private], final, strict=True):
            copy(share, samples, last, wanted.since(first).own(share))


def _multiply_inputs(
    layer: Panels, src: Sequence, start: Register, stop: Register, first: Register, samples: Register, sums: Pointer
) -> None:
    def row_at(row: Register) -> Pointer:
        return src.at(start + row // samples, first).row(row % samples)

    layer.multiply((stop - start) * samples, row_at, sums, is_reversed=False)


def _either(condition: Register, chosen: State, otherwise: State) -> State:
    return State(chosen.start.choose(condition, otherwise.start), select(condition, chosen.pitch, otherwise.pitch))
