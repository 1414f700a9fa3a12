"""What the tests of attributes share."""

import numpy as np
import pytest

from pdlib.cpu.runtime.state import runtime


def needs(major, minor):
    return pytest.mark.skipif(runtime().version < (major, minor), reason=f"needs oneDNN {major}.{minor}")


def results(pd, **arguments):
    """The outputs of every kernel that takes the descriptor's request, each on its own copy of the arguments."""
    for each in [pd, *pd.alternatives()]:
        outputs = each.create_primitive().execute(**{name: np.copy(value) for name, value in arguments.items()})
        yield {name: np.asarray(value) for name, value in outputs.items()}
