"""What a plan chose, and what it costs, as tables."""

from collections.abc import Sequence

from attrs import frozen

from pdlib.desc.array_ops import terms
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.primitive_desc import PrimitiveDesc
from pdlib.desc.table import Table
from pdlib.desc.tags import axis_letters
from pdlib.plan.executable import Executable

_LONGEST_NOTE = 120


@frozen(eq=False)
class Step:
    """One kernel of a plan. `kind` is its op's, or "reorder" for a copy; `notes` give the planner's reasons."""

    name: str
    kind: str
    pd: PrimitiveDesc
    notes: tuple[str, ...] = ()

    @property
    def impl(self) -> str:
        """The name of the kernel."""
        return self.pd.impl


def steps_of(executable: Executable) -> tuple[Step, ...]:
    """The steps in the order they run."""
    steps = []
    for call in executable.calls:
        if call.task:
            routine, op = executable.routines[call.task], call.task.op
            formula = (
                [terms.spelled(op.results, op.sources.__getitem__)]
                if isinstance(op, Expression) and not call.is_copy
                else []
            )
            pd = PrimitiveDesc.from_request(routine.request, routine.kernel)
            steps.append(
                Step(call.label, "reorder" if call.is_copy else op.kind, pd, (*formula, *call.notes, *routine.notes))
            )
    return tuple(steps)


def explanation(steps: Sequence[Step], arena_nbytes: int) -> Table:
    """Each step with its kernel, its layouts and the planner's reasons."""
    reorders = sum(step.kind == "reorder" for step in steps)
    counted = "1 step" if len(steps) == 1 else f"{len(steps)} steps"
    title = f"{counted}, {reorders} of them reorders; {arena_nbytes:,} bytes for values between steps"
    rows = [
        (*_identity(index, step), _layouts(step), "; ".join(map(_shortened, step.notes)))
        for index, step in enumerate(steps)
    ]
    return Table(title, ("#", "name", "kind", "kernel", "layouts", "notes"), rows)


def _shortened(note: str) -> str:
    return note if len(note) <= _LONGEST_NOTE else f"{note[:_LONGEST_NOTE]}..."


@frozen
class Profile:
    """The median time of each step of a plan, in seconds. It prints as a table."""

    steps: Sequence[Step]
    seconds: Sequence[float]

    def table(self) -> Table:
        """Each step's time and its share of the whole."""
        total = sum(self.seconds)
        rows = [
            (*_identity(index, step), f"{time * 1e6:9.1f}", f"{time / total:6.1%}", _layouts(step))
            for index, (step, time) in enumerate(zip(self.steps, self.seconds, strict=True))
        ]
        return Table(f"{total * 1e6:,.1f} µs a call", ("#", "name", "kind", "kernel", "µs", "share", "layouts"), rows)

    def __repr__(self) -> str:
        return str(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def _identity(index: int, step: Step) -> tuple[str, ...]:
    kind = step.kind if step.pd.is_fwd else f"{step.kind} {step.pd.prop_kind}"
    return str(index), step.name, kind, step.impl


def _layouts(step: Step) -> str:
    inputs, outputs = step.pd.inputs, step.pd.outputs
    result = next(iter(outputs.values()))

    def named(md: MemoryDesc) -> str:
        """Images get the usual names for their axes, whatever op they pass through: nhwc, and not acdb."""
        is_image = md.letters == "abcd" and md.is_plain and step.kind in ("reorder", "expression", "concat")
        return (md.spelled(axis_letters("nc*", 4)) if is_image else md).format.partition(" with strides")[0]

    sources = ", ".join(named(md) for md in inputs.values() if md.ndim > 1 or result.ndim == 1)
    return f"{sources} -> {named(result)} {result.data_type}{list(result.shape)}"
