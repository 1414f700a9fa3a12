"""The backward pass of one layer in one direction.

Generated code goes back through the steps and leaves the gradients of all the gates. Three large products and a sum
turn those into the gradients of the input, the weights and the bias.
"""

from typing import cast

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.control import loop
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.registers import as_register
from pdlib.cpu.generated.recurrence.cells import Cell
from pdlib.cpu.generated.recurrence.forward import NAME, read_workspace, workspace_words
from pdlib.cpu.generated.recurrence.panels import packed
from pdlib.cpu.generated.recurrence.sharing import Share, divided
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
from pdlib.cpu.recipe import Placed, Recipe
from pdlib.cpu.runtime.program import Program
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.terms import call, source
from pdlib.desc.kinds.matmul import Matmul
from pdlib.desc.kinds.rnn.declaration import Rnn
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request

_COLUMN_SUMS = Expression(1, (call("sum", source(0)),), (0,))
_IN_C_ORDER = ("src_layer", "diff_src_layer", "diff_weights_layer", "diff_weights_iter", "diff_bias")


def backward_kernel(request: Request, cell: Cell) -> Kernel:
    """For a workspace that `forward_kernel` wrote. Of the forward tensors it reads only the input and the weights."""
    recipe = Recipe(request)
    for name, md in request.mds.items():
        if name in ("weights_layer", "weights_iter"):
            recipe.argument(name, md if md == md.with_format("ldgoi") else md.plain())
        elif name not in _IN_C_ORDER:
            recipe.argument(name, in_rows(md))
    (steps, batch, channels), hidden = recipe.mds["src_layer"].shape, recipe.mds["dst_layer"].shape[2]
    rows, width = steps * batch, cell.gates * hidden
    diffs = [recipe.temporary(MemoryDesc((rows, width)).plain()) for _ in range(cell.diffs)]
    transposed = _matrix(recipe["weights_iter"]).spread(3, 5).transposed(0, 1, 4, 2, 3)
    _add_steps(recipe, cell, recipe.converted(transposed, packed(transposed.md.shape)), diffs)

    of_input, of_state = diffs[0], diffs[-1]
    src, states = recipe["src_layer"].view(rows, channels), Placed(MemoryDesc((rows, hidden)).plain(), "workspace")
    if "diff_src_layer" in recipe:
        weights = _matrix(recipe["weights_layer"]).transposed(1, 0)
        recipe.run(Matmul(), src=of_input, weights=weights, dst=recipe["diff_src_layer"].view(rows, channels))
    for left, right, name in ((src, of_input, "diff_weights_layer"), (states, of_state, "diff_weights_iter")):
        recipe.run(Matmul(), src=left.transposed(1, 0), weights=right, dst=_matrix(recipe[name]))
    if "diff_bias" in recipe:
        recipe.run(_COLUMN_SUMS, src_0=of_input, dst_0=recipe["diff_bias"].view(1, width))
        if cell.biases > cell.gates:  # the extra row joins the last gate's recurrent product
            last_gate = of_state.part(width - hidden, (rows, hidden), (width, 1))
            recipe.run(_COLUMN_SUMS, src_0=last_gate, dst_0=recipe["diff_bias"].part(width, (1, hidden)))
    return recipe.kernel(NAME)


def _matrix(weights: Placed) -> Placed:
    """Weights in ldigo or ldgoi, with a row for each input channel."""
    channels, gates, hidden = weights.md.shape[2:]
    if weights.md == weights.md.plain():
        return weights.view(channels, gates * hidden)
    return weights.view(gates * hidden, channels).transposed(1, 0)


def _add_steps(recipe: Recipe, cell: Cell, weights: Placed, diffs: list[Placed]) -> None:
    mds, is_reversed = recipe.mds, cast(Rnn, recipe.request.op).direction == "right2left"
    steps, batch, hidden = mds["dst_layer"].shape
    division, pitch = divided(steps, batch, mds["weights_iter"].shape, 0), cell.gates * hidden
    states = [f"diff_{name}" for name in (*FINAL_STATES[: cell.states], *INITIAL_STATES[: cell.states])]
    named_diffs = {f"diffs_{position}": value for position, value in enumerate(diffs)}

    def emit(program: Program, at: Places) -> None:
        absent = zeros(4 * hidden)
        words = [*division.arguments(program, division.band * (1 + cell.states)), at["weights"]]
        words += sequence_words(at["diff_dst_layer"], steps, mds["diff_dst_layer"].element_strides, is_reversed)
        for name in named_diffs:
            words += sequence_words(at[name], steps, (batch * pitch, pitch), is_reversed)
        for name in states:
            words += state_words(name, at, mds, absent)
        words += workspace_words(at["workspace"], division, is_reversed)
        program.add_generated(compiled(_backward, cell), division.threads, *words)

    given = {name: recipe[name] for name in ("diff_dst_layer", "workspace", *states) if name in recipe}
    recipe.add(Kernel(NAME, {}, emit), weights=weights, **named_diffs, **given)


def _backward(launch: Launch, cell: Cell) -> None:
    share = Share(launch)
    recurrent = share.panels(launch.pointer(), share.hidden * cell.gates, 1)
    diff_dst, diffs = Sequence.read(launch), [Sequence.read(launch) for _ in range(cell.diffs)]
    final, initial = ([State.read(launch) for _ in range(cell.states)] for _ in range(2))
    workspace = read_workspace(launch, cell)

    through_product = State(share.take(share.band), share.pitch)
    carried = [State(share.take(share.band), share.pitch) for _ in final]
    meeting = share.meeting(as_register(True))

    for first, samples in share.bands():
        for given, running in zip(final, carried, strict=True):
            copy(share, samples, given.since(first).own(share), running)
        with loop(0, share.steps) as turn:
            step = share.steps - 1 - turn
            records = [tensor.at(step, first).own(share) for tensor in workspace]
            from_above, gates = diff_dst.at(step, first).own(share), [tensor.at(step, first) for tensor in diffs]
            for sample, unit, mask in each_vector(share, samples):
                saved, later = ([part.row(sample).load(unit, mask) for part in parts] for parts in (records, carried))
                later[0] += from_above.row(sample).load(unit, mask)
                of_gates, earlier = cell.backward(saved[: cell.states], saved[cell.states :], later)
                for position, value in enumerate(of_gates):
                    which, gate = divmod(position, cell.gates)
                    gates[which].own(share).row(sample).store(share.hidden * gate + unit, value, mask)
                for running, value in zip(carried, earlier, strict=True):
                    running.row(sample).store(unit, value)
            meeting.wait()
            recurrent.multiply(samples, gates[-1].row, through_product.start, is_reversed=(turn & 1).eq(1))
            for sample, unit, _ in each_vector(share, samples):
                diff_h = carried[0].row(sample)
                diff_h.store(unit, diff_h.load(unit) + through_product.row(sample).load(unit))
        for running, wanted in zip(carried, initial, strict=True):
            copy(share, samples, running, wanted.since(first).own(share))
