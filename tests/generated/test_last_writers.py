"""The generated kernel that turns writing by index into reading by index."""

import pytest

from pdlib.desc.array_ops.writers import LastWriters
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from tests.generated.support import kernel_named, run_guarded


@pytest.mark.parametrize(("updates", "rows"), [(0, 3), (1, 1), (5, 37), (300, 20)])
def test_the_last_update_of_a_row_wins(rng, updates, rows):
    src, expected = rng.integers(0, rows, updates), list(range(rows))
    for update, row in enumerate(src):
        expected[row] = rows + update
    mds = {"src": MemoryDesc.from_layout((updates,), "s64", (1,)), "dst": MemoryDesc.from_layout((rows,), "s64", (1,))}
    kernel = kernel_named(Request(LastWriters(), "forward_inference", mds), "pdlib:last_writers")
    assert run_guarded(kernel, {"src": src})["dst"].tolist() == expected
