"""Running a descriptor: `execute` for convenience, `bind` for speed."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from pdlib.cpu.arguments import Slot, shared_buffers
from pdlib.cpu.kernel import Kernel, add_reorder, with_pinned_layouts
from pdlib.cpu.memory import Memory, shared_layout
from pdlib.cpu.onednn import faults
from pdlib.cpu.runtime.heap import keep_freed_arrays
from pdlib.cpu.runtime.program import Buffer, Program, Ref, Runner, allocate
from pdlib.desc.dtypes import Array
from pdlib.desc.request import Request
from pdlib.errors import ArgumentError

_WORTH_KEEPING = 2**20  # bytes


class BoundStep:
    """A primitive with its arguments. Calling it runs the kernel on what the buffers hold now, and fills `outputs`."""

    __slots__ = ("_idle", "outputs")

    def __init__(self, program: Program, outputs: dict[str, Memory]) -> None:
        self._idle, self.outputs = [program], outputs

    def __call__(self) -> None:
        try:
            program = self._idle.pop()
        except IndexError:
            raise ArgumentError("this step is already running: expected one thread at a time. Bind another.") from None
        try:
            program.run()
        finally:
            self._idle.append(program)


class Primitive:
    """A generated kernel. Get one from `pd.create_primitive()`."""

    def __init__(self, request: Request, kernel: Kernel) -> None:
        self._request, self._kernel = request, kernel
        slots = [Slot(request, kernel, name) for name in kernel.mds]
        self._inputs = [slot for slot in slots if not slot.is_output]
        self._outputs = [slot for slot in slots if slot.is_output]
        self._slots = {slot.name: slot for slot in self._inputs + self._outputs}
        self._required = {slot.name for slot in self._inputs} | ({"dst"} if request.attr.has_sum else set())
        self._names, self._has_workspace = set(self._slots), "workspace" in kernel.mds
        self._convertible = [slot for slot in self._inputs if slot.md != slot.md.plain()]
        # By the inputs that come in C order and are reordered in scratch, which spares a fresh buffer at every call.
        self._runners: dict[tuple[str, ...], Runner] = {(): Runner.of(kernel, list(self._slots))}
        self._runners[()].prepare(len(slots))
        if any(slot.md.blocks and slot.md.nbytes >= _WORTH_KEEPING for slot in self._outputs):
            keep_freed_arrays()  # such a result and its plain copy are freed together

    def execute(self, /, **arguments: Any) -> dict[str, Memory]:
        """Run once, on arrays or `Memory` in any layout, and return every output. Safe from many threads.

        Outputs that are not passed are allocated.
        """
        if not self._required <= arguments.keys() <= self._names:
            self._check_names(arguments, self._required)
        outputs = {}
        for slot in self._outputs:
            memory = slot.direct_target(arguments) if slot.name in arguments else Memory._for_output(slot.md)
            if memory is None:
                return self._execute_with_copies(arguments)
            outputs[slot.name] = memory
        self._run(arguments, outputs)
        return outputs

    def bind(self, /, **arguments: Any) -> BoundStep:
        """Check the arguments once and return a step that runs on their memory, with no copy and no allocation.

        Each must already have the chosen layout. A workspace that is written may be left out: see `step.outputs`.
        """
        self._check_names(arguments, self._required | set(self._request.writes))
        memories = {
            name: slot.bound(arguments[name]) if name in arguments else Memory._for_output(slot.md)
            for name, slot in self._slots.items()
        }
        program, at = Program(), {name: Ref(Buffer(memory._data)) for name, memory in memories.items()}
        for name in self._inputs_to_copy(memories):
            md, copy = self._slots[name].md, program.scratch(self._slots[name].md.nbytes)
            add_reorder(program, md, at[name], md, copy)
            at[name] = copy
        if "workspace" in memories:
            program.add_python(partial(self._track_workspace, memories["workspace"]))
        program.add(self._kernel, at)
        program.scratch_buffer.point_at(allocate(program.scratch_nbytes))
        program.prepare()
        return BoundStep(program, {slot.name: memories[slot.name] for slot in self._outputs})

    def _run(self, inputs: Mapping[str, Any], outputs: Mapping[str, Memory]) -> None:
        data = []
        reordered: tuple[str, ...] = ()
        for slot in self._convertible:
            if slot.needs_only_a_reorder(inputs[slot.name]):
                reordered += (slot.name,)
        for slot in self._inputs:
            data.append(inputs[slot.name] if slot.name in reordered else slot.read(inputs[slot.name]))
        for memory in outputs.values():
            data.append(memory._data)
        if self._has_workspace:
            self._track_workspace(outputs.get("workspace") or inputs["workspace"])
        (self._runners.get(reordered) or self._add_runner(reordered)).run(data)

    def _add_runner(self, reordered: tuple[str, ...]) -> Runner:
        pinned = self._request.unpinned().with_mds({name: self._slots[name].md.plain() for name in reordered})
        runner = Runner.of(with_pinned_layouts(self._kernel, pinned), list(self._slots))
        return self._runners.setdefault(reordered, runner)

    def _execute_with_copies(self, arguments: Mapping[str, Any]) -> dict[str, Memory]:
        """`execute` where an output that the caller passed has another layout, may overlap, or is wrong."""
        values = {name: self._slots[name].conform(value) for name, value in arguments.items()}
        copies = {name: self._slots[name].pack(values[name]) for name in self._inputs_to_copy(values)}
        targets = {slot.name: self._target(slot, values.get(slot.name)) for slot in self._outputs}
        self._run(values | copies, targets)
        return {name: _delivered(memory, values.get(name)) for name, memory in targets.items()}

    def _target(self, slot: Slot, given: Array | Memory | None) -> Memory:
        """Where the kernel writes an output: the caller's memory if that has the kernel's layout."""
        if given is None:
            return Memory._for_output(slot.md)
        memory = given if isinstance(given, Memory) else Memory.from_array(given)
        if memory.writeable and memory.md == slot.md:
            return memory
        return memory.reorder(slot.md) if self._request.attr.has_sum else Memory._for_output(slot.md)

    def _check_names(self, arguments: Mapping[str, Any], required: set[str]) -> None:
        for name in arguments:
            if name not in self._slots:
                raise ArgumentError(f"{name}: unknown argument, expected {', '.join(self._slots)}")
        if missing := [name for name in self._slots if name in required and name not in arguments]:
            raise ArgumentError(f"{', '.join(missing)}: missing, got only {', '.join(arguments) or 'nothing'}")

    def _inputs_to_copy(self, values: Mapping[str, Array | Memory]) -> list[str]:
        shared = shared_buffers(self._request, values)
        return shared if faults.needs_two_buffers(self._request) else []

    def _track_workspace(self, workspace: Memory) -> None:
        if self._request.is_fwd:
            workspace._state = "filled"
        elif workspace._state != "filled":
            found = "one that a backward pass has used up" if workspace._state else "one that nothing has written"
            raise ArgumentError(f"workspace: expected one that the forward pass just wrote, got {found}")
        elif faults.spoils_workspace(self._request):
            workspace._state = "spent"

    def __reduce__(self) -> Any:
        raise ArgumentError("a primitive holds machine code and cannot be pickled: make it again from its descriptor")

    def __repr__(self) -> str:
        return f"<Primitive {self._request.kind}, {self._request.prop_kind}: {self._kernel.name}>"


def _delivered(result: Memory, given: Array | Memory | None) -> Memory:
    """`result`, or the caller's own output once it holds the result."""
    if given is None or given is result:
        return result
    if not isinstance(given, Memory) and shared_layout(given) is None:
        given[...] = np.asarray(result)
        return result
    memory = given if isinstance(given, Memory) else Memory.from_array(given)
    if memory.md != result.md:
        result._copy_to(memory)
    return memory
