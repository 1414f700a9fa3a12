"""The layouts in which an RNN descriptor takes each tensor."""

import math

from pdlib.desc.engine import default_engine
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.desc.tags import parse_tag
from pdlib.errors import LayoutError

_TRANSPOSED = {"ldigo": "ldgoi", "ldio": "ldoi"}


def usual_form(request: Request, name: str) -> MemoryDesc:
    """The float tensor `name` in the first dense layout that the pass allows."""
    return request.mds[name].with_format(_tags(request, name)[0])


def plain_form(request: Request, name: str) -> MemoryDesc | None:
    """The pinned layout of `name` if it is one of the plain ones allowed, or else None.

    The result places every element alike, and gives size-1 axes the strides of its tag: oneDNN reads those too.
    """
    md = request.mds[name]
    if md.outer_strides is None:
        return None
    forms = (
        _padded_like(md, tag) if _is_matrix(request, name) else md.with_format(tag) for tag in _tags(request, name)
    )
    return next((form for form in forms if form == md), None)


def check_layouts(request: Request) -> None:
    """Raise a `LayoutError` for the first tensor that is pinned to a layout which the pass does not take."""
    pinned = {name: md for name, md in request.mds.items() if not md.is_any}
    for name, md in pinned.items():
        if plain_form(request, name):
            continue
        allowed = " or ".join(_tags(request, name))
        if allowed and _is_matrix(request, name):
            allowed += " (dense or with padded rows)"
        if _is_matrix(request, name) and not request.is_output(name):
            unpinned = {
                other: md.with_format("any") for other, md in pinned.items() if other == name or not md.is_plain
            }
            chosen = default_engine().choose(request.with_mds(unpinned)).mds[name]
            if chosen == md:
                continue
            allowed += ", or " if allowed else "int8 weights only in "
            allowed += f"the layout that the library chooses for 'any', here {_format(request, name, chosen)}"
        raise LayoutError(f"{name}: expected {allowed}, got {_format(request, name, md)}")


def _letters(request: Request, name: str) -> str:
    return request.op.tensors[name.removeprefix("diff_")].letters


def _format(request: Request, name: str, md: MemoryDesc) -> str:
    return md.spelled(_letters(request, name)).format


def _is_matrix(request: Request, name: str) -> bool:
    return _letters(request, name) in _TRANSPOSED


def _tags(request: Request, name: str) -> tuple[str, ...]:
    letters = _letters(request, name)
    if request.mds[name].data_type == "s8":
        return ()
    if letters == "tnc":
        return "tnc", "ntc"
    is_read_backward = not request.is_fwd and not request.is_output(name)
    return (_TRANSPOSED.get(letters, letters) if is_read_backward else letters,)


def _padded_like(md: MemoryDesc, tag: str) -> MemoryDesc:
    """Weights in the order of `tag`, with the rows of their matrices as far apart as those of `md`."""
    order = parse_tag(tag).order
    split = len(order) - 1 if tag.endswith("i") else 3
    rows, row = order[:split], order[split:]
    length = math.prod(md.shape[axis] for axis in row)
    pitch = min((md.element_strides[axis] for axis in rows if md.shape[axis] > 1), default=length)
    dense = md.with_format(tag).element_strides
    strides = (stride // length * max(pitch, length) if axis in rows else stride for axis, stride in enumerate(dense))
    return MemoryDesc.from_layout(md.shape, md.data_type, tuple(strides))
