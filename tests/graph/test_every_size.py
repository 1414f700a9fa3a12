"""Random programs give NumPy's values and types at every size. tests/torch has their gradients."""

import pytest

import pdlib
from tests.graph.programs import Program


@pytest.mark.parametrize("seed", range(60))
def test_values_at_several_sizes(seed):
    program = Program(seed)
    model = program.model()
    for size in program.sizes:
        program.assert_results(model(*program.inputs[size]), size)
    program.assert_results(pdlib.compile(model, *program.inputs[0], fuse=seed % 2)(*program.inputs[0]), 0)
