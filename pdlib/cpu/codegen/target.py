"""The instructions that generated code may use: those that oneDNN uses, so `ONEDNN_MAX_CPU_ISA` holds for both."""

from functools import cache
from typing import NamedTuple

from pdlib.cpu.runtime.state import runtime


class Target(NamedTuple):
    """`lanes` is the number of f32 in a vector register. `cpu` and `features` are LLVM's names."""

    name: str
    lanes: int
    registers: int
    cpu: str
    features: str

    @property
    def has_vnni(self) -> bool:
        """Whether it sums products of bytes in 32 bits."""
        return "vnni" in self.features

    @property
    def has_bf16(self) -> bool:
        """Whether it multiplies bf16."""
        return "bf16" in self.features


_TARGETS = (
    Target("avx512", 16, 32, "x86-64-v4", "-prefer-256-bit"),
    Target("avx2", 8, 16, "x86-64-v3", ""),
    Target("avx", 4, 16, "x86-64", "+sse4.1"),
    Target("sse41", 4, 16, "x86-64", "+sse4.1"),
)
_PORTABLE = Target("portable", 4, 16, "generic", "")


@cache
def target() -> Target:
    """This process's target."""
    isa = runtime().isa
    found = next((known for known in _TARGETS if isa.startswith(known.name)), _PORTABLE)
    return found._replace(features=",".join(filter(None, [found.features, _dot_products(isa)])))


def _dot_products(isa: str) -> str:
    if isa.startswith("avx2_vnni"):
        return "+avxvnni"
    if not isa.startswith("avx512") or isa == "avx512_core":
        return ""
    return "+avx512vnni" if isa == "avx512_core_vnni" else "+avx512vnni,+avx512bf16"
