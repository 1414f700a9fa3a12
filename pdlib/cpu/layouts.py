"""The layouts to try in place of "any", best first."""

from collections.abc import Iterator

from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.desc.tags import Tag


def layout_candidates(request: Request) -> Iterator[Request]:
    """Forms of `request` to put to oneDNN. The data tensors of each share one layout, as fast kernels require."""
    op = request.op
    roles = {name: declared.role for name in request.mds if (declared := op.tensor(name))}
    # oneDNN does not always ask how a vector is laid out, so it is always dense.
    request = request.with_mds({name: request.mds[name].plain() for name in roles if roles[name] == "vector"})
    if op.picks_layouts:
        yield request
    data = {name: md for name, md in request.mds.items() if roles.get(name, "data") == "data"}
    open_data = {name: md for name, md in data.items() if md.is_any}
    tried = [request.mds] if op.picks_layouts else []
    for tag in _tags(request, [md for name, md in data.items() if name in roles]):
        candidate = request.with_mds({name: _laid_out(md, tag) for name, md in open_data.items()})
        if candidate.mds not in tried:
            tried.append(candidate.mds)
            yield candidate


def _tags(request: Request, data: list[MemoryDesc]) -> Iterator[Tag]:
    ndim = max(md.ndim for md in data)
    axes, op = tuple(range(ndim)), request.op
    hinted = [md for name, md in request.hint.mds.items() if name in ("src", "dst")] if request.hint else []
    if request.kind != "reorder":
        # The largest tensor leads: a broadcast operand says little about the layout.
        leaders = sorted((md for md in data if md.outer_strides and md.ndim == ndim), key=lambda md: -md.size)
        yield from (md.tag for md in leaders[:1] + hinted[:1] if md.outer_strides)
    has_channels = ndim > 2 and any(declared.letters == "nc*" for declared in op.tensors.values())
    if op.inner_axes:
        yield Tag("", (*(axis for axis in axes if axis not in op.inner_axes), *op.inner_axes))
    if has_channels:
        yield Tag("", (0, *axes[2:], 1))
    yield Tag("", axes)
    if has_channels:
        yield from (Tag("", axes, ((1, block),)) for block in (16, 8))


def _laid_out(md: MemoryDesc, tag: Tag) -> MemoryDesc:
    is_vector = sum(size > 1 for size in md.shape) <= 1 and bool(tag.blocks)
    return md.plain() if len(tag.order) != md.ndim or is_vector else md.with_format(tag)
