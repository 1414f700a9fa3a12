"""Turns a kernel's body into machine code. LLVM loads at the first one."""

import itertools
from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from typing import Any

from pdlib.cffi_build.library import ffi
from pdlib.cpu.codegen.launch import c_functions, module_text
from pdlib.cpu.codegen.store import stored
from pdlib.cpu.codegen.target import target
from pdlib.cpu.runtime.state import creation_lock

_MOST_CACHED = 512
_KERNELS_PER_LINKER = 32
_OPTIONS_VERSION = 1  # raise it with a change to LLVM's passes or options, so that stored kernels are compiled again

_numbers = itertools.count()
# Code that nothing uses. It is freed under the creation lock, which the collector cannot take, so that no fork
# happens while LLVM holds a lock of its own.
_retired: list[Any] = []


class Code:
    """A compiled kernel, which lives as long as this object."""

    __slots__ = ("_owners", "address", "function")
    _retire = _retired.append  # module globals may be gone when the last kernels die

    def __init__(self, tracker: Any, linker: Any) -> None:
        self._owners, self.address = (tracker, linker), int(tracker["kernel"])
        self.function = ffi.cast("int64_t(*)(void **)", self.address)

    def __del__(self) -> None:
        self._retire(self._owners)


@lru_cache(maxsize=_MOST_CACHED)
def compiled(body: Callable[..., None], *settings: Hashable) -> Code:
    """The code that `body(launch, *settings)` writes. Whatever changes from call to call is an argument instead."""
    text = module_text(lambda launch: body(launch, *settings))
    with creation_lock:
        llvm, machine = _toolchain()
        while _retired:
            _retired.pop()[0].close()
        code = stored(
            f"{llvm.llvm_version_info} {machine.triple} {target()} {_OPTIONS_VERSION} {text}", lambda: _object(text)
        )
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol("kernel")
        for symbol, address in c_functions(text).items():
            library.import_symbol(symbol, address)
        number = next(_numbers)
        linker = _linker(number // _KERNELS_PER_LINKER)
        return Code(library.link(linker, f"kernel{number}"), linker)


def assembly(body: Callable[..., None], *settings: Hashable) -> str:
    """The instructions of a kernel, for those who tune it."""
    with creation_lock, _optimised(module_text(lambda launch: body(launch, *settings))) as module:
        return str(_toolchain()[1].emit_assembly(module))


def _object(text: str) -> bytes:
    with _optimised(text) as module:
        return bytes(_toolchain()[1].emit_object(module))


def _optimised(text: str) -> Any:
    llvm, machine = _toolchain()
    module = llvm.parse_assembly(text)
    module.triple = machine.triple
    module.verify()
    with llvm.create_pipeline_tuning_options(speed_level=1) as options:
        builder, passes = llvm.create_pass_builder(machine, options), llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, builder)
        passes.close()
        builder.close()
    return module


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps 9 kB of every kernel that it ever held, so each serves a few and goes with the last of them."""
    llvm, machine = _toolchain()
    return llvm.create_lljit_compiler(machine)


@cache
def _toolchain() -> tuple[Any, Any]:
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=target().cpu, features=target().features, opt=2, reloc="pic", codemodel="small"
    )
    return llvm, machine
