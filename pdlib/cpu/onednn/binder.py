"""The one place that creates C primitive descriptors. A kind's declaration says how."""

from collections.abc import Iterator
from typing import Any

from pdlib.cffi_build.library import ffi
from pdlib.cpu.caches import clear_onednn_cache
from pdlib.cpu.onednn.c_attr import c_attr, c_value
from pdlib.cpu.onednn.c_memory_desc import to_c
from pdlib.cpu.runtime.handle import Handle, check
from pdlib.cpu.runtime.state import runtime
from pdlib.cpu.runtime.threads import creating
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError


def c_descriptors(request: Request, hint: Handle | None, threads: int) -> Iterator[Handle]:
    """oneDNN's descriptors for `request`, one for each kernel, in its order of preference."""
    c, name = runtime().c, _function_name(request)
    try:
        create = getattr(c, name)
    except ffi.error:
        raise UnimplementedError(f"oneDNN {'.'.join(map(str, runtime().version))} has no {request.kind}") from None
    c_mds = {tensor: to_c(md) for tensor, md in request.mds.items()}
    attr, result = c_attr(request, c_mds), ffi.new("dnnl_primitive_desc_t *")
    with creating(threads):
        status = create(result, *_c_arguments(request, c_mds, hint), attr.pointer)
    if status in (c.dnnl_unimplemented, c.dnnl_invalid_arguments):
        return
    check(status, name)
    # Only the original can advance, and it changes as it does: hand out clones.
    cursor = Handle("primitive_desc", result[0], pins=hint)
    while not status:
        yield Handle.create("primitive_desc", "clone", cursor.pointer, pins=hint)
        with creating(threads):
            status = c.dnnl_primitive_desc_next_impl(cursor.pointer)


def c_primitive(descriptor: Handle, threads: int) -> Handle:
    """The generated kernel for one of `c_descriptors`."""
    c, actual = runtime().c, ffi.new("const_dnnl_primitive_desc_t *")
    with creating(threads):
        primitive = Handle.create("primitive", "create", descriptor.pointer, pins=descriptor)
        check(c.dnnl_primitive_get_primitive_desc(primitive.pointer, actual), "a query")
        if _identity(actual[0]) == _identity(descriptor.pointer):
            return primitive
        clear_onednn_cache()  # it answered with another kernel: see `CACHE_CONFUSES_KERNELS` among the faults
        return Handle.create("primitive", "create", descriptor.pointer, pins=descriptor)


def c_kernel_name(c_descriptor: Any) -> str:
    """oneDNN's name for a descriptor's kernel."""
    c, text = runtime().c, ffi.new("char **")
    check(c.dnnl_primitive_desc_query(c_descriptor, c.dnnl_query_impl_info_str, 0, text), "a query")
    return str(ffi.string(text[0]).decode())


def _identity(c_descriptor: Any) -> tuple[str, int]:
    c = runtime().c
    scratchpad = c.dnnl_primitive_desc_query_md(c_descriptor, c.dnnl_query_scratchpad_md, 0)
    return c_kernel_name(c_descriptor), c.dnnl_memory_desc_get_size(scratchpad)


def _function_name(request: Request) -> str:
    words = "dnnl", request.op.c_kind, request.op.pass_name(request.prop_kind), "primitive_desc_create"
    return "_".join(filter(None, (*words, request.op.c_suffix)))


def _c_arguments(request: Request, c_mds: dict[str, Handle], hint: Handle | None) -> Iterator[Any]:
    op, state = request.op, runtime()
    known = {
        "engine": state.engine,
        "prop_kind": request.prop_kind,
        "hint": hint and hint.pointer,
        "sources": [c_mds[name].pointer for name in request.reads if op.tensor(name)],
        **op.c_scalars((request.forward or request).mds, request.prop_kind),
    }
    words = op.pass_for(request.prop_kind).c_call.split()
    for word in words if "engine" in words else ["engine", *words]:
        if word not in known and op.tensor(word):
            yield c_mds[word].pointer if word in c_mds else ffi.NULL
        else:
            yield c_value(known[word] if word in known else getattr(op, word))
