"""The check for NaN ahead of int8, so that a quantised plan stays one native call."""

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.control import loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.kernel import Kernel, Places
from pdlib.cpu.runtime.program import Program
from pdlib.desc.array_ops.checks import RefuseNan
from pdlib.desc.request import Request


def refuse_nan_kernel(request: Request) -> Kernel:
    """On one thread, since a sum has already brought the values down to one."""
    mds = {name: md.plain() for name, md in request.mds.items()}

    def emit(program: Program, at: Places) -> None:
        def explain() -> None:
            RefuseNan().reference(**{name: at[name].view(md) for name, md in mds.items()})

        program.add_generated(compiled(_refuse_nan), 1, at["src"], at["dst"], mds["src"].size, on_failure=explain)

    return Kernel("pdlib:refuse_nan", mds, emit)


def _refuse_nan(launch: Launch) -> None:
    src, dst, count = launch.pointer(), launch.pointer(), launch.integer()
    with loop(0, count) as at:
        with when(src[at].ne(src[at])):
            launch.fail()
        dst[at] = 0.0
