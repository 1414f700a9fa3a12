"""The gradient of an inner product's bias."""

from pdlib.cpu.codegen.control import in_vectors, loop
from pdlib.cpu.codegen.launch import Launch
from pdlib.cpu.codegen.memory import Variable
from pdlib.cpu.codegen.registers import minimum, vector
from pdlib.cpu.codegen.target import target


def sum_columns(launch: Launch) -> None:
    """Sums in f64, so that the error does not grow with the rows."""
    matrix, sums, (rows, row_step, columns) = launch.pointer(), launch.pointer(), launch.integers(3)
    lanes = target().lanes
    first, end = launch.share((columns + lanes - 1) // lanes)
    for column, mask in in_vectors(first * lanes, minimum(end * lanes, columns)):
        total = Variable(vector(0.0).to("f64"))
        with loop(0, rows) as row:
            total.value = total.value + (matrix + column).load(row * row_step, mask).to("f64")
        sums.store(column, total.value.to("f32"), mask)
