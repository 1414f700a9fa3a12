"""Gather, scatter, running sums and last writers. The first three walk three axes, and the threads divide one."""

from collections.abc import Sequence

from pdlib.cpu.codegen.compiler import compiled
from pdlib.cpu.codegen.control import in_vectors, loop, when
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Pointer, Variable
from pdlib.cpu.codegen.registers import Register, as_register, call, constant, select
from pdlib.cpu.codegen.target import target
from pdlib.cpu.generated.sizes import moving_strides
from pdlib.cpu.kernel import Kernel, Places
from pdlib.cpu.runtime.program import Program
from pdlib.cpu.runtime.threads import threads_for_work
from pdlib.desc.array_ops.indexing import Gather, RunningSum
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

SHORTEST_COPIED_ROW = 8  # in elements; shorter rows move one element at a time
MOST_TERMS_IN_F32 = 256  # a scatter of more terms than this, and than twice its rows, adds in f64
_VECTOR_COST, _SCALAR_COST = 8, 32  # of an element, in multiply-adds
_EVEN_SHARE = 8  # with this many items for each thread, one more hardly matters


def gather_kernel(request: Request) -> Kernel:
    """Moves bits, so it takes every type."""
    op, mds = request.op, _plain_layouts(request)
    assert isinstance(op, Gather)
    shape, itemsize, size = list(mds["dst"].shape), mds["dst"].dtype.itemsize, mds["src"].shape[1]
    src, indices, dst = (moving_strides(mds[name]) for name in ("src", "indices", "dst"))
    row_length = 1
    if (src[2], indices[2], dst[2]) == (1, 0, 1) and shape[2] >= SHORTEST_COPIED_ROW:
        row_length, shape[2] = shape[2], 1
    threads = threads_for_work(mds["dst"].size * (_VECTOR_COST if row_length > 1 else _SCALAR_COST))
    index_step, src[1] = src[1], 0
    order = sorted(range(3), key=lambda axis: (shape[axis] > 1, -dst[axis]))
    walk = [numbers[axis] for numbers in (shape, src, indices, dst) for axis in order]
    wrap = size if op.wraps else 0
    arguments = (_divided_axis(walk[:3], threads), *walk, size, wrap, index_step, row_length * itemsize)

    def emit(program: Program, at: Places) -> None:
        def explain() -> None:
            op.check_indices(at["indices"].view(mds["indices"]), size)

        code = compiled(_gather, f"u{8 * itemsize}", row_length > 1)
        program.add_generated(code, threads, at["src"], at["indices"], at["dst"], *arguments, on_failure=explain)

    return Kernel("pdlib:gather", mds, emit)


def _gather(launch: Launch, kind: str, copies_rows: bool) -> None:
    src, indices, dst = launch.pointer(kind), launch.pointer("s64"), launch.pointer(kind)
    outer, middle, inner = _own_ranges(launch, launch.integer(), launch.integers(3))
    src_steps, index_steps, dst_steps = (launch.integers(3) for _ in range(3))
    size, wrap, index_step, row_nbytes = launch.integers(4)
    with loop(*outer) as a, loop(*middle) as j, loop(*inner) as b:
        index = _wrapped(_at(indices, index_steps, a, j, b)[0], wrap)
        is_inside = index.to("u64") < size.to("u64")
        with when(is_inside):
            source, place = _at(src, src_steps, a, j, b) + index * index_step, _at(dst, dst_steps, a, j, b)
            if copies_rows:
                call("llvm.memcpy.p0.p0.i64", None, place.address, source.address, row_nbytes, as_register(False))
            else:
                place[0] = source[0]
        with when(~is_inside):
            launch.fail()


def scatter_kernel(request: Request) -> Kernel:
    """Each thread owns some rows of `dst` and adds their terms in order. An index out of range adds nothing."""
    if any(request.mds[name].data_type != "f32" for name in ("src", "dst")):
        raise UnimplementedError("it covers only f32")
    mds = _plain_layouts(request) | {"dst": request.mds["dst"].plain()}
    shape, terms = mds["dst"].shape, mds["src"].shape[1]
    src, indices = moving_strides(mds["src"]), moving_strides(mds["indices"])
    adds_rows = (src[2], indices[2]) == (1, 0)
    is_long = terms > max(MOST_TERMS_IN_F32, 2 * shape[1])  # so the f64 sums take less room than `src`
    work = mds["dst"].size * _VECTOR_COST + mds["src"].size * (_VECTOR_COST if adds_rows else _SCALAR_COST)
    threads = threads_for_work(work)

    def emit(program: Program, at: Places) -> None:
        sums = program.scratch(8 * mds["dst"].size) if is_long else at["dst"]
        program.add_generated(
            compiled(_scatter, "f64" if is_long else "f32", adds_rows),
            threads,
            *(at["src"], at["indices"], at["dst"], sums),
            *(_divided_axis(shape[:2], threads), *shape, terms, *src, *indices),
        )

    return Kernel("pdlib:scatter", mds, emit)


def _scatter(launch: Launch, sum_kind: str, adds_rows: bool) -> None:
    src, indices, dst, sums = launch.pointer(), launch.pointer("s64"), launch.pointer(), launch.pointer(sum_kind)
    divided, outer_size, size, inner, terms = launch.integers(5)
    src_steps, index_steps = launch.integers(3), launch.integers(3)
    outer, (first_row, end_row) = _own_ranges(launch, divided, [outer_size, size])
    with loop(*outer) as a:
        owned = (a * size + first_row) * inner, (a * size + end_row) * inner
        for at, mask in in_vectors(*owned):
            sums.store(at, constant(0, sum_kind, target().lanes), mask)
        with loop(0, terms) as j, loop(0, 1 if adds_rows else inner) as b:
            index = _wrapped(_at(indices, index_steps, a, j, b)[0], size)
            with when((index >= first_row) & (index < end_row)):
                term, total = _at(src, src_steps, a, j, b), sums + ((a * size + index) * inner + b)
                if adds_rows:
                    for at, mask in in_vectors(0, inner):
                        total.store(at, total.load(at, mask) + term.load(at, mask).to(sum_kind), mask)
                else:
                    total[0] = total[0] + term[0].to(sum_kind)
        if sum_kind != "f32":
            for at, mask in in_vectors(*owned):
                dst.store(at, sums.load(at, mask).to("f32"), mask)


def running_sum_kernel(request: Request) -> Kernel:
    """f32, which it adds in f64, and s64."""
    op, kind = request.op, request.data_type
    assert isinstance(op, RunningSum)
    if kind not in ("f32", "s64") or request.mds["dst"].data_type != kind:
        raise UnimplementedError("it covers only f32 and s64")
    mds = _plain_layouts(request)
    (outer, length, inner), src, dst = mds["dst"].shape, moving_strides(mds["src"]), moving_strides(mds["dst"])
    adds_rows = src[2] == dst[2] == 1
    threads = threads_for_work(mds["dst"].size * (_VECTOR_COST if adds_rows else _SCALAR_COST))
    first, direction = (length - 1, -1) if op.is_reversed else (0, 1)
    arguments = (_divided_axis((outer, inner), threads), outer, inner, length, first, direction, *src, *dst)

    def emit(program: Program, at: Places) -> None:
        program.add_generated(compiled(_running_sum, kind, adds_rows), threads, at["src"], at["dst"], *arguments)

    return Kernel("pdlib:running_sum", mds, emit)


def _running_sum(launch: Launch, kind: str, adds_rows: bool) -> None:
    src, dst, sum_kind = launch.pointer(kind), launch.pointer(kind), "f64" if kind == "f32" else kind
    outer, inner = _own_ranges(launch, launch.integer(), launch.integers(2))
    (length, first, direction), src_steps, dst_steps = (launch.integers(3) for _ in range(3))

    def add_up(a: Register, b: Register, mask: Register | None = None) -> None:
        terms, sums = _at(src, src_steps, a, first, b), _at(dst, dst_steps, a, first, b)
        src_step, dst_step = direction * src_steps[1], direction * dst_steps[1]
        total = Variable(constant(-0.0, sum_kind, target().lanes if adds_rows else 0))  # 0 would lose the sign of -0
        with loop(0, length) as j:
            term = terms.load(j * src_step, mask) if adds_rows else terms[j * src_step]
            total.value = total.value + term.to(sum_kind)
            sums.store(j * dst_step, total.value.to(kind), mask)

    with loop(*outer) as a:
        if adds_rows:
            for b, mask in in_vectors(*inner):
                add_up(a, b, mask)
        else:
            with loop(*inner) as b:
                add_up(a, b)


def last_writers_kernel(request: Request) -> Kernel:
    """On one thread, since a later update must win. An index out of range writes nothing."""
    mds = {name: md.plain() for name, md in request.mds.items()}

    def emit(program: Program, at: Places) -> None:
        program.add_generated(compiled(_last_writers), 1, at["src"], at["dst"], mds["src"].size, mds["dst"].size)

    return Kernel("pdlib:last_writers", mds, emit)


def _last_writers(launch: Launch) -> None:
    src, dst, (updates, rows) = launch.pointer("s64"), launch.pointer("s64"), launch.integers(2)
    with loop(0, rows) as row:
        dst[row] = row
    with loop(0, updates) as update, when((row := src[update]).to("u64") < rows.to("u64")):
        dst[row] = rows + update


def _plain_layouts(request: Request) -> dict[str, MemoryDesc]:
    return {name: md if md.is_plain else md.plain() for name, md in request.mds.items()}


def _divided_axis(sizes: Sequence[int], threads: int) -> int:
    """The outermost axis that the threads share evenly, or else the longest."""
    return max(range(len(sizes)), key=lambda axis: min(sizes[axis], _EVEN_SHARE * threads))


def _own_ranges(launch: Launch, divided: Register, sizes: Sequence[Register]) -> list[tuple[Register, Register]]:
    """Where this thread starts and stops on each axis."""
    return [
        (select(divided.eq(axis), start, 0), select(divided.eq(axis), stop, sizes[axis]))
        for axis, (start, stop) in enumerate(map(launch.share, sizes))
    ]


def _at(tensor: Pointer, steps: Sequence[Register], a: Register, j: Register, b: Register) -> Pointer:
    return tensor + (a * steps[0] + j * steps[1] + b * steps[2])


def _wrapped(index: Register, size: Register) -> Register:
    return select(index < 0, index + size, index)
