"""Turns `declarations.h` into the module `_dnnl`. ABI mode needs no compiler."""

from pathlib import Path

from cffi import FFI

HERE = Path(__file__).parent

if __name__ == "__main__":
    builder = FFI()
    builder.cdef((HERE / "declarations.h").read_text(encoding="utf-8"))
    builder.set_source("pdlib.cffi_build._dnnl", None)
    builder.emit_python_code(str(HERE / "_dnnl.py"))
