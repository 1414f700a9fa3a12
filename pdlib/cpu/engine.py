"""The CPU engine: walks the implementation list."""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

from pdlib.cpu.arguments import Slot
from pdlib.cpu.entry import Implementation
from pdlib.cpu.implementations import IMPLEMENTATIONS
from pdlib.cpu.kernel import Kernel, with_pinned_layouts
from pdlib.cpu.memory import Memory
from pdlib.cpu.onednn.c_memory_desc import tag_number
from pdlib.cpu.primitive import Primitive
from pdlib.desc.features import Features
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import ArgumentError, LayoutError, UnimplementedError


class CpuEngine:
    """See `pdlib.desc.engine.Engine`."""

    def choose(self, request: Request) -> Kernel:
        """The first kernel that is not slow, or else the first."""
        return _first(request, _entries(request.kind))

    def choices(self, request: Request) -> Iterator[Kernel]:
        """Every kernel, each name once."""
        seen = set()
        for kernels in _offers(request, _entries(request.kind), []):
            for kernel in kernels:
                if kernel.name not in seen:
                    seen.add(kernel.name)
                    yield kernel

    def create_primitive(self, request: Request, choice: Kernel) -> Primitive:
        """The primitive that runs `choice`."""
        return Primitive(request, choice)

    def pack(self, request: Request, choice: Kernel, name: str, value: Any) -> Memory:
        """A checked, read-only copy of `value` in the layout that `choice` takes."""
        return Slot(request, choice, name).pack(value)

    def expect_known_blocks(self, md: MemoryDesc) -> None:
        """Refuse a blocked layout for which oneDNN has no tag."""
        tag_number(md)


def fastest(request: Request) -> Kernel:
    """The kernel for a step of a plan: as `CpuEngine.choose`, but entries that lead in plans are asked first."""
    return _first(request, sorted(_entries(request.kind), key=attrgetter("leads_in_plans"), reverse=True))


def _entries(kind: str) -> list[Implementation]:
    return [entry for entry in tuple(IMPLEMENTATIONS) if entry.kinds is None or kind in entry.kinds]


def _first(request: Request, entries: Iterable[Implementation]) -> Kernel:
    reasons: list[str] = []
    slow = None
    for kernels in _offers(request, entries, reasons):
        if kernel := next(kernels, None):
            if not kernel.is_slow:
                return kernel
            slow = slow or kernel
    if slow is None:
        reasons.sort(key=lambda reason: not reason.startswith("onednn:"))  # the one that users most want
        raise UnimplementedError("\n  ".join([f"No implementation takes this {request.kind}:", *reasons]))
    return slow


def _offers(request: Request, entries: Iterable[Implementation], reasons: list[str]) -> Iterator[Iterator[Kernel]]:
    """For each of `entries`, its kernels. Those that decline add to `reasons`."""
    data_type, features = request.data_type, request.features
    for entry in entries:
        yield _offer(entry, request, data_type, features, reasons)


def _offer(
    entry: Implementation, request: Request, data_type: str, features: Features, reasons: list[str]
) -> Iterator[Kernel]:
    try:
        if request.prop_kind not in entry.prop_kinds:
            raise UnimplementedError(f"it covers only {', '.join(entry.prop_kinds)}")
        if data_type not in entry.dtypes:
            raise UnimplementedError(f"it covers only {', '.join(entry.dtypes)}")
        if request.epilogue and not entry.takes_epilogue:
            raise UnimplementedError("it takes no epilogue")
        if features and not features <= entry.features:
            raise UnimplementedError(f"it does not take {', '.join(sorted(features - entry.features))}")
        offered = entry.offer(request)
        if not isinstance(offered, Kernel | Iterable):
            raise ArgumentError(f"offer: expected {entry.name} to return a kernel or to decline, got {offered!r}")
        for kernel in [offered] if isinstance(offered, Kernel) else offered:
            for name, asked in request.mds.items():
                if (md := kernel.mds.get(name)) is asked and not asked.is_any:
                    continue
                if md is None or md.is_any or (md.shape, md.dtype) != (asked.shape, asked.dtype):
                    raise LayoutError(f"{name}: expected {entry.name} to resolve {asked!r}, got {md!r}")
                if not asked.is_any and asked != md and _is_plain_copy(request):
                    raise UnimplementedError(f"it cannot take {name} in {asked.format}")
            yield with_pinned_layouts(kernel, request)
    except UnimplementedError as reason:
        reasons.append(f"{entry.name}: {reason}")


def _is_plain_copy(request: Request) -> bool:
    """Whether reorders around a kernel for `request` would make the same request again, without end."""
    is_bare_reorder = request.kind == "reorder" and not request.attr.changes_values
    return is_bare_reorder and request.data_type == request.mds["dst"].data_type
