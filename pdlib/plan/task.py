"""A request whose sizes are symbolic, and the routine that answers it for one set of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from attrs import field, frozen

from pdlib.cpu.engine import fastest
from pdlib.cpu.generated.interpreter import LinkedProgram, linked
from pdlib.cpu.kernel import Kernel, with_pinned_layouts
from pdlib.cpu.runtime.program import Buffer, GeneratedCall, PrimitiveCall, Program, Ref, Runner
from pdlib.desc.array_ops.epilogue import Epilogue
from pdlib.desc.attr import NO_ATTR, Attr
from pdlib.desc.dtypes import Array
from pdlib.desc.memory_desc import MemoryDesc, strided_md
from pdlib.desc.op import Op
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError
from pdlib.graph.node import with_sizes
from pdlib.graph.sizes import Symbolic, map_sizes
from pdlib.plan.layout import Layout

ValueOf = Callable[[Symbolic], int]
# May replace a kernel by a faster one for the same request, and says what it found.
Tuner = Callable[[Request, Kernel], tuple[Kernel, tuple[str, ...]]]

_RECENT_ROUTINES = 4  # for each task; instances of a plan hold their own


class Routine:
    """A kernel with its calls. It holds no state of a call, so plans and threads share it."""

    def __init__(self, request: Request, kernel: Kernel, names: Sequence[str], notes: tuple[str, ...] = ()) -> None:
        self.request, self.kernel, self.notes = request, kernel, notes
        self._names, self._buffers = names, [Buffer() for _ in names]
        self._program = Program()

    def emit(self) -> None:
        """Compile its kernels and make its calls, unless that has been done."""
        if not self._program.calls:
            program = Program()
            program.add(self.kernel, dict(zip(self._names, map(Ref, self._buffers), strict=True)))
            self.is_generated = any(type(call) is GeneratedCall for call in program.calls)
            self.primitives = sum(type(call) is PrimitiveCall for call in program.calls)
            self.scratch_nbytes, self._program = program.scratch_nbytes, program

    @cached_property
    def table(self) -> LinkedProgram | None:
        """Its calls for the interpreter, or None if it needs Python."""
        return linked(self._program, self._buffers)

    @cached_property
    def run(self) -> Callable[[Sequence[Array]], None]:
        """Runs it from Python, on the bytes from each place on."""
        return Runner.of(self.kernel, self._names).run


@frozen(cache_hash=True, slots=False)
class Task:
    """What a step asks for. The weights that are `packed` lie as their kernel wants them."""

    op: Op
    prop_kind: str
    layouts: tuple[tuple[str, Layout], ...]
    packed: tuple[str, ...] = ()
    attr: Attr = NO_ATTR
    epilogue: Epilogue | None = None
    forward: Task | None = None
    _routines: dict[tuple[int, ...], Routine] = field(factory=dict, eq=False, init=False)
    _weights: dict[str, dict[str, MemoryDesc]] = field(factory=dict, eq=False, init=False)  # by the kernel's name

    @cached_property
    def names(self) -> list[str]:
        """Its arguments, in the order in which a routine takes them."""
        has_workspace = self.op.may_have_workspace and self.prop_kind != "forward_inference"
        return [name for name, _ in self.layouts] + ["workspace"] * has_workspace

    @cached_property
    def _sizes(self) -> list[Symbolic]:
        found: dict[Symbolic, Symbolic] = {}

        def note(size: Symbolic) -> Symbolic:
            return found.setdefault(size, size)

        with_sizes(self.op, note)
        map_sizes(note, tuple((layout.shape, layout.strides) for _, layout in self.layouts))
        return [*found.values(), *(self.forward._sizes if self.forward else ())]

    def routine(self, value_of: ValueOf, tuner: Tuner | None = None) -> Routine:
        """The routine for one set of sizes."""
        key, recent = tuple(map(value_of, self._sizes)), self._routines
        if (routine := recent.get(key)) is None:
            request, kernel, notes = self._answer(value_of, tuner)
            routine = recent[key] = Routine(request, kernel, self.names, notes)
            for old in list(recent)[:-_RECENT_ROUTINES]:
                recent.pop(old, None)
        return routine

    def _answer(self, value_of: ValueOf, tuner: Tuner | None = None) -> tuple[Request, Kernel, tuple[str, ...]]:
        mds = {name: layout.md(value_of) for name, layout in self.layouts if name not in self.packed}
        asked = {
            name: strided_md(map_sizes(value_of, layout.shape), layout.data_type, None)
            if name in self._open_names
            else mds[name]
            for name, layout in self.layouts
        }
        forward, hint = self.forward._answer(value_of)[:2] if self.forward else (None, None)
        op = with_sizes(self.op, value_of)
        request = Request(op, self.prop_kind, asked, self.attr, forward, hint, self.epilogue)
        kernel, notes = self._with_known_weights(request, _fast_kernel(request)), tuple[str, ...]()
        if tuner:
            kernel, notes = tuner(request, kernel)
        if any(kernel.mds[name] is not md for name, md in mds.items()):
            kernel = with_pinned_layouts(kernel, request.with_mds(mds))
        return request, kernel, notes

    @cached_property
    def _open_names(self) -> list[str]:
        """The weights that are packed, or that a reorder within the step serves best."""

        def is_open(name: str) -> bool:
            declared, kind = self.op.tensor(name), self.op.kind
            is_taken_plain = kind in ("inner_product", "matmul") or (
                kind == "rnn" and self.forward and "diff" not in name
            )
            return name in self.packed or bool(declared and declared.role == "weights" and not is_taken_plain)

        return [name for name, _ in self.layouts if is_open(name)]

    def _with_known_weights(self, request: Request, kernel: Kernel) -> Kernel:
        """`kernel` on weights as they were packed for other sizes, if it takes those too."""
        chosen = {name: kernel.mds[name] for name in self.packed}
        if not chosen or (known := self._weights.setdefault(kernel.name, chosen)) == chosen:
            return kernel
        try:
            same_kernel = fastest(request.with_mds(known))
        except UnimplementedError:
            return kernel
        return same_kernel if same_kernel.name == kernel.name else kernel


def _fast_kernel(request: Request) -> Kernel:
    """Where the plan's layouts reach only a slow kernel, a fast one between reorders."""
    kernel = fastest(request)
    if kernel.is_slow and not (unpinned := fastest(request.unpinned())).is_slow:
        return with_pinned_layouts(unpinned, request)
    return kernel
