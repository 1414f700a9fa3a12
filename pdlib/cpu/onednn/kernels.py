"""oneDNN's own kernels, as one entry of the implementation list."""

from collections.abc import Iterator
from functools import cache
from itertools import chain
from typing import Any

from pdlib.cpu.kernel import Kernel, Places
from pdlib.cpu.onednn import faults
from pdlib.cpu.onednn.binder import c_descriptors, c_kernel_name, c_primitive
from pdlib.cpu.onednn.c_attr import argument_numbers
from pdlib.cpu.onednn.c_memory_desc import LibraryLayout, LibraryPacked, from_c, to_c
from pdlib.cpu.onednn.faults.workarounds import FOREIGN_WORKSPACE, UNREAD_SHIFT, WORKSPACE_FOLLOWS_LAYOUT
from pdlib.cpu.onednn.layouts import layout_candidates, respelled
from pdlib.cpu.opaque import workspace_md
from pdlib.cpu.runtime.handle import Handle
from pdlib.cpu.runtime.program import Program
from pdlib.cpu.runtime.state import runtime
from pdlib.cpu.runtime.threads import threads_for, using_threads
from pdlib.desc.features import FEATURES, in_words
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.desc.tags import Tag
from pdlib.errors import UnimplementedError


def onednn_kernels(request: Request) -> Iterator[Kernel]:
    """oneDNN's kernels for the first choice of layouts that reaches a fast one, or else any."""
    if reason := missing_features(request) or faults.request_fault(request) or _foreign_layout(request):
        raise UnimplementedError(reason)
    hint, threads, fallback = _c_hint(request), threads_for(request), None
    for candidate in layout_candidates(request, _workspace_tags(request, hint)):
        kernels = _kernels(respelled(candidate), hint, threads)
        if first := next(kernels, None):
            if not first.is_slow:
                return chain([first], kernels)
            fallback = fallback or chain([first], kernels)
    if fallback is None and request.kind not in ("rnn", "reorder") and request.unpinned().mds != request.mds:
        return onednn_kernels(request.unpinned())  # the engine reorders what is pinned
    if fallback is None:
        types = ", ".join(f"{name} {md.data_type} in {md.format}" for name, md in request.mds.items())
        attributes = " with these attributes" if request.attr.changes_values else ""
        raise UnimplementedError(f"it has no sound kernel on this CPU ({runtime().isa}) for {types}{attributes}")
    return fallback


def fast_onednn_kernel(request: Request) -> Kernel | None:
    """oneDNN's best kernel for `request`, unless it has none or a slow one."""
    try:
        kernel = next(onednn_kernels(request))
    except UnimplementedError:
        return None
    return None if kernel.is_slow else kernel


def _workspace_tags(request: Request, hint: Handle | None) -> dict[str, Tag]:
    """The layouts in which the forward kernel ran, where the backward one has to run in them too."""
    if hint is None or request.forward is None or not WORKSPACE_FOLLOWS_LAYOUT.applies(request):
        return {}
    c, tags = runtime().c, {}
    for name, number in (("src", c.DNNL_ARG_SRC), ("dst", c.DNNL_ARG_DST)):
        c_md = c.dnnl_primitive_desc_query_md(hint.pointer, c.dnnl_query_exec_arg_md, number)
        tags[name] = tags[f"diff_{name}"] = from_c(c_md, request.forward.mds[name]).tag
    return tags


def missing_features(request: Request) -> str:
    """Why the loaded oneDNN is too old for `request`, or an empty string."""
    version = runtime().version
    if not (missing := frozenset(name for name in request.features if version < FEATURES[name].since)):
        return ""
    major, minor = max(FEATURES[name].since for name in missing)
    return f"this needs oneDNN {major}.{minor} or later: {version[0]}.{version[1]} does not take {in_words(missing)}"


def _foreign_layout(request: Request) -> str:
    for name, md in request.mds.items():
        is_readable = isinstance(md.opaque, LibraryPacked) and not request.is_output(name)
        if md.opaque and not is_readable and not isinstance(md.opaque, LibraryLayout):
            return f"it cannot take {name} in {md.format}"
    return ""


def _c_hint(request: Request) -> Handle | None:
    """The forward C descriptor. A NULL hint crashes, so one is made if another implementation runs the forward pass."""
    if request.forward is None:
        return None
    hint: Handle | None = getattr(request.hint, "c_descriptor", None)
    return hint or next(onednn_kernels(request.forward.unpinned())).c_descriptor


def _kernels(request: Request, hint: Handle | None, threads: int) -> Iterator[Kernel]:
    for descriptor in c_descriptors(request, hint, threads):
        name = c_kernel_name(descriptor.pointer)
        with using_threads(threads, exactly=True):
            kernel = _kernel(request, descriptor, name, threads)
        if kernel and not faults.kernel_fault(request.with_mds({key: kernel.mds[key] for key in request.mds}), name):
            yield kernel


def _kernel(request: Request, descriptor: Handle, name: str, threads: int) -> Kernel | None:
    """The kernel behind a C descriptor, or None if it wants a workspace that its forward pass does not write."""
    if request.hint and FOREIGN_WORKSPACE.applies(request, name) and not request.hint.name.startswith(name):
        return None
    c, numbers = runtime().c, argument_numbers(request)

    def borrowed(what: str, index: int = 0) -> Any:
        return c.dnnl_primitive_desc_query_md(descriptor.pointer, getattr(c, f"dnnl_query_{what}_md"), index)

    mds: dict[str, MemoryDesc] = {
        tensor: from_c(borrowed("exec_arg", numbers[tensor]), md) if md.is_any else md
        for tensor, md in request.mds.items()
    }
    c_mds = {tensor: to_c(md) for tensor, md in mds.items()}
    for tensor, md in mds.items():
        if md.ndim > 1 and numbers[tensor] & (c.DNNL_ARG_ATTR_SCALES | c.DNNL_ARG_ATTR_ZERO_POINTS):
            c_mds[tensor] = to_c(MemoryDesc((md.size,), md.data_type, "x"))  # it takes them as one row
    if nbytes := c.dnnl_memory_desc_get_size(borrowed("workspace")):
        workspace = request.hint.mds.get("workspace") if request.hint else workspace_md(request, name, mds, nbytes)
        is_foreign = WORKSPACE_FOLLOWS_LAYOUT.applies(request) and not getattr(request.hint, "c_descriptor", None)
        if workspace is None or workspace.nbytes != nbytes or is_foreign:
            return None
        mds["workspace"] = workspace
    elif request.hint and "workspace" in request.hint.mds:
        mds["workspace"] = request.hint.mds["workspace"]  # unread, but every backward kernel takes the same arguments

    @cache
    def primitive() -> Handle:
        return c_primitive(descriptor, threads)

    def emit(program: Program, at: Places) -> None:
        arguments = [(numbers[tensor], c_md.pointer, at[tensor]) for tensor, c_md in c_mds.items()]
        if UNREAD_SHIFT.applies(request):
            arguments.append((c.DNNL_ARG_SHIFT, c_mds["diff_shift"].pointer, at["diff_shift"]))
        if nbytes:
            arguments.append((c.DNNL_ARG_WORKSPACE, borrowed("workspace"), at["workspace"]))
        if scratch_nbytes := c.dnnl_memory_desc_get_size(borrowed("scratchpad")):
            arguments.append((c.DNNL_ARG_SCRATCHPAD, borrowed("scratchpad"), program.scratch(scratch_nbytes)))
        program.add_primitive(primitive(), threads, arguments, (descriptor, c_mds))

    return Kernel(name, mds, emit, faults.is_slow(request, name), descriptor)
