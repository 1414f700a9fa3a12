"""The record of one fault, and what the conditions of many have in common."""

import re
from collections.abc import Callable

from attrs import frozen

from pdlib.cpu.runtime.state import runtime
from pdlib.desc.dtypes import INT8
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request

NOT_REF = r"^(?!.*\bref\w*:any)"  # "gemm:ref" is a kernel like "gemm:jit", around a plainer product


@frozen(kw_only=True)
class Fault:
    """Valid requests that oneDNN crashes on, answers wrongly or refuses. Each record is a row of the manual's tables.

    A record without a `condition` holds for every request of its kinds, or is dealt with before there is a request.
    """

    kinds: tuple[str, ...] = ()  # all, if empty
    kernel: str = ""  # a regular expression to look for in the kernel's name
    since: tuple[int, int] | None = None  # the first version that the rule applies to
    before: tuple[int, int] | None = None  # the first that it no longer applies to
    when: str  # `condition` in words
    condition: Callable[[Request], object] | None = None
    reason: str  # what oneDNN does; an error message quotes it if nothing else takes the request
    remedy: str = "takes the next kernel"  # what pdlib does
    is_limit: bool = False  # oneDNN documents this, or refuses cleanly; anything else is a bug

    def applies(self, request: Request, kernel_name: str = "") -> bool:
        """Whether the loaded oneDNN shows this fault on `request`, in the kernel `kernel_name`."""
        if (self.kinds and request.kind not in self.kinds) or not self.names(kernel_name):
            return False
        if (self.since and runtime().version < self.since) or (self.before and runtime().version >= self.before):
            return False
        return self.condition is None or bool(self.condition(request))

    def names(self, kernel_name: str) -> bool:
        """Whether the record is about the kernel `kernel_name`."""
        return not self.kernel or re.search(self.kernel, kernel_name) is not None


def tensor(request: Request, name: str) -> MemoryDesc:
    """The gradient of the tensor `name` in a pass that has one, or else the tensor. Both have one shape."""
    return request.mds.get(f"diff_{name}") or request.mds[name]


def channels(request: Request, name: str) -> int:
    """The size of the second axis of the tensor `name`."""
    return tensor(request, name).shape[1]


def operands(request: Request) -> list[MemoryDesc]:
    """The operands of the post-ops."""
    return [request.mds[post_op.name] for post_op in request.attr.operands]


def is_int8(request: Request) -> bool:
    """Whether the source is s8 or u8."""
    return request.data_type in INT8


def in_c_order(md: MemoryDesc) -> bool:
    """Whether a tensor is dense and in C order."""
    return md == md.plain()
