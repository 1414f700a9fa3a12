"""What a plan chose, and what it costs, as tables."""

from collections.abc import Sequence

from attrs import frozen

from pdlib.desc.table import Table
from pdlib.graph.schedule import Schedule, Step


def explanation(schedule: Schedule) -> Table:
    """Each step with its kernel, its layouts and the planner's reasons."""
    steps = schedule.steps
    reorders = sum(step.kind == "reorder" for step in steps)
    title = f"{len(steps)} steps, {reorders} of them reorders; {schedule.arena_nbytes:,} bytes for values between steps"
    rows = [(*_identity(index, step), _layouts(step), "; ".join(step.notes)) for index, step in enumerate(steps)]
    return Table(title, ("#", "name", "kind", "kernel", "layouts", "notes"), rows)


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
    kind = step.kind if step.pd is None or step.pd.is_fwd else f"{step.kind} {step.pd.prop_kind}"
    return str(index), step.name, kind, step.impl


def _layouts(step: Step) -> str:
    if step.pd is None:
        return ""
    mds = {name: placed.md for name, placed in step.places.items()}
    result = mds[next(iter(step.pd.outputs))]
    inputs = ", ".join(mds[name].format for name in step.pd.inputs if mds[name].ndim > 1 or result.ndim == 1)
    return f"{inputs} -> {result.format} {result.data_type}{list(result.shape)}"
