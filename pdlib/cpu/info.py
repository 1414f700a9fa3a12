"""A report of what pdlib found on this machine."""

from attrs import asdict, frozen

from pdlib.cffi_build.library import library
from pdlib.cpu.kernel import inference_kernel
from pdlib.cpu.runtime.state import runtime
from pdlib.cpu.runtime.threads import get_num_threads
from pdlib.desc.kinds.inner_product import InnerProduct
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.errors import UnimplementedError


@frozen
class Info:
    """The loaded library and this CPU.

    `dtypes` are those that products can be computed in; reorders take all.
    `blas` says what was done to NumPy's threads, and `openmp` which runtime has oneDNN's and what was done to those.
    """

    library: str
    version: str
    isa: str
    threads: int
    dtypes: tuple[str, ...]
    blas: str
    openmp: str

    def __str__(self) -> str:
        fields = asdict(self) | {"dtypes": " ".join(self.dtypes)}
        return "\n".join(f"{name:<8} {value}" for name, value in fields.items())


def info() -> Info:
    """Load oneDNN and report the library, its version, the instruction set, the threads, the types, BLAS and OpenMP."""
    state = runtime()
    dtypes = tuple(filter(_can_multiply, ("f32", "bf16", "f16", "s8", "u8")))
    version, openmp = ".".join(map(str, state.version)), library().openmp
    threading = f"{openmp.file}, {openmp.waiting}" if openmp else "not used by this build"
    return Info(library().path, version, state.isa, get_num_threads(), dtypes, state.blas, threading)


def _can_multiply(dtype: str) -> bool:
    weights = MemoryDesc((16, 16), "s8" if dtype == "u8" else dtype)
    try:
        inference_kernel(InnerProduct(), src=MemoryDesc((16, 16), dtype), weights=weights)
    except UnimplementedError:
        return False
    return True
