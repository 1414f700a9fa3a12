"""The one place that creates C primitive descriptors. A kind's declaration says how."""

from collections.abc import Iterator
from typing import Any

from pdlib.cffi_build.library import ffi
from pdlib.cpu.caches import clear_onednn_cache
from pdlib.cpu.onednn.c_memory_desc import to_c
from pdlib.cpu.runtime.handle import Handle, check
from pdlib.cpu.runtime.state import runtime
from pdlib.cpu.runtime.threads import creating
from pdlib.desc import post_ops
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
    attr, result = _c_attr(request, c_mds), ffi.new("dnnl_primitive_desc_t *")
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


def argument_numbers(request: Request) -> dict[str, int]:
    """oneDNN's number for each argument."""
    c, numbers = runtime().c, {}
    for name in request.mds:
        if declared := request.op.tensor(name):
            prefix = "DIFF_" if name.startswith("diff_") else ""
            suffix = declared.c_name or name.removeprefix("diff_").upper()
            numbers[name] = getattr(c, f"DNNL_ARG_{prefix}{suffix}") + declared.c_index
    for name, _ in request.attr.scales:
        numbers[f"{name}_scale"] = c.DNNL_ARG_ATTR_SCALES | numbers[name]
    for name, _ in request.attr.zero_points:
        numbers[f"{name}_zero_point"] = c.DNNL_ARG_ATTR_ZERO_POINTS | numbers[name]
    for position, post_op in enumerate(request.attr.post_ops, 1):
        if isinstance(post_op, post_ops.Binary):
            numbers[post_op.name] = c.DNNL_ARG_ATTR_MULTIPLE_POST_OP_BASE * position | c.DNNL_ARG_SRC_1
    return numbers


def _function_name(request: Request) -> str:
    words = "dnnl", request.op.c_kind, request.op.pass_name(request.prop_kind), "primitive_desc_create"
    return "_".join(filter(None, words))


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
            yield _c_value(known[word] if word in known else getattr(op, word))


def _c_value(value: Any) -> Any:
    if isinstance(value, str):
        return getattr(runtime().c, f"dnnl_{value}")
    if isinstance(value, set):
        return sum(map(_c_value, value))
    return ffi.NULL if value is None else value


def _c_attr(request: Request, c_mds: dict[str, Handle]) -> Handle:
    c, attr, numbers = runtime().c, request.attr, argument_numbers(request)
    handle, chain = Handle.create("primitive_attr", "create"), Handle.create("post_ops", "create")

    def call(function: str, target: Handle, *arguments: Any) -> None:
        if getattr(c, f"dnnl_{function}")(target.pointer, *map(_c_value, arguments)):
            raise UnimplementedError(f"oneDNN refuses {function}{arguments}")

    for post_op in attr.post_ops:
        match post_op:
            case post_ops.Eltwise(algorithm, alpha, beta):
                algorithm = algorithm.removesuffix(post_ops.USE_DST)
                call("post_ops_append_eltwise", chain, f"eltwise_{algorithm}", alpha, beta)
            case post_ops.Binary(algorithm, _, name):
                call("post_ops_append_binary", chain, f"binary_{algorithm}", c_mds[name].pointer)
            case post_ops.Sum(scale):
                call("post_ops_append_sum", chain, scale, 0, 0)
    settings: list[tuple[Any, ...]] = [
        # The library's own scratchpad belongs to the creating thread, and crashes on any other.
        ("scratchpad_mode", "scratchpad_mode_user"),
        ("fpmath_mode", f"fpmath_mode_{attr.fpmath_mode}"),
        ("post_ops", chain.pointer),
        *(("scales_mask", numbers[name], mask) for name, mask in attr.scales),
        *(("zero_points_mask", numbers[name], mask) for name, mask in attr.zero_points),
        *((name, *arguments) for name, arguments in request.op.c_attributes().items()),
    ]
    for name, *arguments in settings:
        call(f"primitive_attr_set_{name}", handle, *arguments)
    return handle
