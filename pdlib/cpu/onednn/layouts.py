"""The layouts to try in place of "any", best first."""

from collections.abc import Iterator, Mapping

from pdlib.cpu.onednn.faults.workarounds import (
    ONE_LAYOUT,
    STRIDE_AS_LEADING_DIMENSION,
    STRIDES_CHOOSE_KERNEL,
    STRIDES_CHOOSE_WEIGHTS,
)
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import Descs
from pdlib.desc.post_ops import Prelu
from pdlib.desc.request import Request
from pdlib.desc.tags import Tag

_STRIDE_FAULTS = (STRIDES_CHOOSE_KERNEL, STRIDES_CHOOSE_WEIGHTS, STRIDE_AS_LEADING_DIMENSION)


def layout_candidates(request: Request, required: Mapping[str, Tag]) -> Iterator[Request]:
    """Forms of `request` to put to oneDNN. The data tensors of each share one layout, as fast kernels require.

    `required` layouts override the pins. So does the leading pin where oneDNN is sound in one layout only. The
    engine adds the reorders.
    """
    op, operands = request.op, [post_op.name for post_op in request.attr.operands]
    roles = {name: declared.role if (declared := op.tensor(name)) else "vector" for name in request.mds}
    roles |= {name: "vector" if _is_spread_vector(request, name) else "data" for name in operands}
    roles |= {post_op.name: "vector" for post_op in request.attr.operands if isinstance(post_op, Prelu)}
    if request.attr.dropout:  # it finds an element of the mask by its place in dst
        roles["dst"] = "vector"
    # oneDNN does not always ask how a vector is laid out, so it is always dense.
    request = request.with_mds({name: request.mds[name].plain() for name in roles if roles[name] == "vector"})
    data = {name: md for name, md in request.mds.items() if roles[name] == "data"}
    tags = list(_tags(request, [md for name, md in data.items() if name not in operands]))
    is_pinned = any(not md.is_any for name, md in data.items() if name not in operands)
    if required or (is_pinned and ONE_LAYOUT.applies(request)):
        forced = {name: md.with_format(required[name]) for name, md in data.items() if name in required}
        forced = forced or _laid_out(data, tags[0])
        request, data = request.with_mds(forced), forced
    tried = []
    if op.picks_layouts:
        tried.append(_spelling(request))
        yield request
    for tag in tags:
        laid_out = _laid_out(data, tag)
        # A pinned layout may only be spelled another way.
        candidate = request.with_mds(
            {name: md for name, md in laid_out.items() if data[name].is_any or data[name] == md}
        )
        if _spelling(candidate) not in tried:
            tried.append(_spelling(candidate))
            yield candidate


def _is_spread_vector(request: Request, operand: str) -> bool:
    """Whether a post-op's operand broadcasts along all axes but one, and is pinned with gaps or padding."""
    md = request.mds[operand]
    return max(md.shape) == md.size < request.mds["dst"].size and not md.is_any and md != md.plain()


def respelled(request: Request) -> Request:
    """`request` with one fixed choice of strides for size-1 axes, where oneDNN needs that."""
    if not any(fault.applies(request) for fault in _STRIDE_FAULTS):
        return request
    plain = {name: md for name, md in request.mds.items() if md.is_plain}
    data = {name: md for name, md in plain.items() if name.endswith(("src", "dst"))}
    if request.kind != "matmul" and data and all(md == md.channels_last() for md in data.values()):
        return request.with_mds({name: md.channels_last() for name, md in plain.items() if md == md.channels_last()})
    regular = {name: MemoryDesc(md.shape, md.data_type, strides=md.element_strides) for name, md in plain.items()}
    return request.with_mds(regular)


def _spelling(request: Request) -> list[object]:
    """What oneDNN sees of the layouts. Unlike `MemoryDesc`, it tells apart the strides of size-1 axes."""
    return [(md.outer_strides, md.blocks) for md in request.mds.values()]


def _tags(request: Request, data: list[MemoryDesc]) -> Iterator[Tag]:
    ndim = max(md.ndim for md in data)
    axes, op = tuple(range(ndim)), request.op
    hinted = [md for name, md in request.hint.mds.items() if name in ("src", "dst")] if request.hint else []
    if request.kind != "reorder":
        # The largest tensor leads: a broadcast operand says little about the layout.
        leaders = sorted((md for md in data if md.outer_strides and md.ndim == ndim), key=lambda md: -md.size)
        yield from (_usual_tag(md) for md in leaders[:1] + hinted[:1] if md.outer_strides)
    has_channels = ndim > 2 and any(declared.letters == "nc*" for declared in op.tensors.values())
    if op.inner_axes:
        yield Tag("", (*(axis for axis in axes if axis not in op.inner_axes), *op.inner_axes))
    if has_channels:
        yield Tag("", (0, *axes[2:], 1))
    yield Tag("", axes)
    if has_channels:
        yield from (Tag("", axes, ((1, block),)) for block in (16, 8))


def _usual_tag(md: MemoryDesc) -> Tag:
    """Size-1 axes leave the order open. The usual one is the one to pass on to tensors where they are longer."""
    axes = tuple(range(md.ndim))
    usual = [Tag(md.letters, order, md.blocks) for order in (axes, (0, *axes[2:], 1)[: md.ndim])]
    matching = (tag for tag in usual if md.with_format(tag) == md.with_format(md.tag))
    return md.tag if md.tag in usual else next(matching, md.tag)


def _laid_out(data: Descs, tag: Tag) -> dict[str, MemoryDesc]:
    """`data` in the layout `tag`, but for a broadcast vector, which oneDNN wants free of blocks."""
    largest = max(md.size for md in data.values())

    def is_broadcast_vector(name: str, md: MemoryDesc) -> bool:
        return not name.endswith(("src", "dst")) and max(md.shape) == md.size < largest

    return {
        name: md.plain()
        if len(tag.order) != md.ndim or (tag.blocks and is_broadcast_vector(name, md))
        else md.with_format(tag)
        for name, md in data.items()
    }
