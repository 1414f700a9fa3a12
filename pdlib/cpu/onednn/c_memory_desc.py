"""Memory descriptors to and from C."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from attrs import field, frozen

from pdlib.cffi_build.library import ffi
from pdlib.cpu.kernel import add_reorder
from pdlib.cpu.opaque import Transformed
from pdlib.cpu.runtime.handle import Handle, check
from pdlib.cpu.runtime.program import Program, Ref
from pdlib.cpu.runtime.state import runtime
from pdlib.cpu.runtime.threads import get_num_threads, using_threads
from pdlib.desc.dtypes import INT4, INT8
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.tags import ABSTRACT, parse_tag
from pdlib.errors import LayoutError, LibraryError

_MOST_SUGGESTIONS = 4


class LibraryLayout:
    """A layout that oneDNN chose and that no tag describes."""

    def __init__(self, c_md: Any, name: str = "packed") -> None:
        self.handle, self.name = Handle.create("memory_desc", "clone", c_md), name
        self.nbytes: int = runtime().c.dnnl_memory_desc_get_size(c_md)

    def __eq__(self, other: object) -> bool:
        equal = runtime().c.dnnl_memory_desc_equal
        return isinstance(other, LibraryLayout) and bool(equal(self.handle.pointer, other.handle.pointer))

    def __hash__(self) -> int:
        return self.nbytes


@frozen
class LibraryPacked(Transformed):
    """Weights that oneDNN can pack but not unpack: RNN weights, and int8 weights with their compensation.

    RNN weights are split among `threads` as they are packed, which their C descriptor does not record. Weights with
    a `staged` layout take that first: oneDNN 3.2 may leave their compensation unwritten if it transposes them too.
    """

    layout: LibraryLayout
    plain: MemoryDesc = field()
    name: str = field(eq=False)
    threads: int = 0
    staged: MemoryDesc | None = None

    @property
    def form_nbytes(self) -> int:
        return self.layout.nbytes

    def emit_transform(self, program: Program, plain: Ref, form: Ref) -> None:
        packed = MemoryDesc.from_layout(self.plain.shape, self.plain.data_type, opaque=self.layout)
        with using_threads(self.threads or get_num_threads(), exactly=bool(self.threads)):
            if self.staged:
                staged = program.scratch(self.staged.nbytes)
                add_reorder(program, self.plain, plain, self.staged, staged)
                plain = staged
            add_reorder(program, self.staged or self.plain, plain, packed, form)


def to_c(md: MemoryDesc) -> Handle:
    """oneDNN's own descriptor for `md`."""
    layout = md.opaque.layout if isinstance(md.opaque, LibraryPacked) else md.opaque
    if isinstance(layout, LibraryLayout):
        return layout.handle
    c = runtime().c
    head = md.ndim, md.shape, getattr(c, f"dnnl_{md.data_type}")
    if md.is_plain:
        return Handle.create("memory_desc", "create_with_strides", *head, md.element_strides)
    tag = c.dnnl_format_tag_any if md.is_any else tag_number(md)
    return Handle.create("memory_desc", "create_with_tag", *head, tag)


def from_c(c_md: Any, asked: MemoryDesc) -> MemoryDesc:
    """The descriptor for the layout that oneDNN chose in place of `asked`."""
    c = runtime().c

    def query(what: str, c_type: str) -> Any:
        result = ffi.new(f"{c_type} *")
        check(c.dnnl_memory_desc_query(c_md, getattr(c, f"dnnl_query_{what}"), result), "dnnl_memory_desc_query")
        return result[0]

    def numbers(what: str, count: int) -> tuple[int, ...]:
        return tuple(ffi.unpack(query(what, "dnnl_dim_t *"), count))

    if query("format_kind", "int") != c.dnnl_blocked:
        return LibraryPacked(LibraryLayout(c_md), asked.plain(), "packed", get_num_threads()).md
    count = query("inner_nblks_s32", "int")
    blocks = tuple(zip(numbers("inner_idxs", count), numbers("inner_blks", count), strict=True))
    md = MemoryDesc.from_layout(asked.shape, asked.data_type, numbers("strides", asked.ndim), blocks)
    try:
        rebuilt = to_c(md)
        if c.dnnl_memory_desc_equal(rebuilt.pointer, c_md):
            return md
    except (LayoutError, LibraryError):
        pass
    if asked.data_type in INT8 + INT4:
        staged = md if md.is_plain else None
        return LibraryPacked(LibraryLayout(c_md), asked.plain(), f"{md.tag}+compensation", staged=staged).md
    return MemoryDesc.from_layout(asked.shape, asked.data_type, opaque=LibraryLayout(c_md, f"packed {md.tag}"))


def tag_number(md: MemoryDesc) -> int:
    """oneDNN's number for a blocked layout. It has no other way to describe one."""
    suffix = "".join(f"{size}{ABSTRACT[axis]}" for axis, size in md.blocks)
    # Size-1 axes leave the order open, so compare placements; the likeliest spelling goes first.
    likeliest = str(md.tag._replace(letters=ABSTRACT)) if md.blocks else ""
    candidates = sorted(_blocked_tags().get((md.ndim, suffix), []), key=lambda known: known[0] != likeliest)
    for text, number in candidates:
        if md.with_format(parse_tag(text)) == md:
            return number
    raise LayoutError(f"format: expected a tag that this oneDNN knows{_like(md)}, got {md.format} for shape {md.shape}")


def _like(md: MemoryDesc) -> str:
    """For an error message: some known tags that differ from the layout of `md` only in the sizes of their blocks."""
    if not md.blocks:
        return ""
    outline = re.sub(r"\d+", "", str(md.tag._replace(letters=ABSTRACT)))
    known = (text for tags in _blocked_tags().values() for text, _ in tags if re.sub(r"\d+", "", text) == outline)
    similar = [str(tag._replace(letters=md.letters)) for tag in sorted(map(parse_tag, known))[:_MOST_SUGGESTIONS]]
    return f", such as {' or '.join(similar)}" if similar else ""


@cache
def _blocked_tags() -> dict[tuple[int, str], list[tuple[str, int]]]:
    """The library's blocked tags with their numbers, by rank and block suffix."""
    c = runtime().c
    tags: dict[tuple[int, str], list[tuple[str, int]]] = {}
    number = c.dnnl_a
    while (text := ffi.string(c.dnnl_fmt_tag2str(number)).decode()) not in ("format_tag_last", "unknown fmt_tag"):
        parts = re.fullmatch(r"([a-lA-L]+)(\d.*)", text)
        if parts and {letter.lower() for letter in parts[1] if letter.isupper()} == set(re.findall("[a-l]", parts[2])):
            tags.setdefault((len(parts[1]), parts[2]), []).append((text, number))
        number += 1
    return tags
