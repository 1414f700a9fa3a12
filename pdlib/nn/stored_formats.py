"""Opens pickles of earlier formats."""

import sys
from typing import Any

from pdlib.tracing import parameter
from pdlib.tracing.parameter import Parameter, expect_known_version

sys.modules["pdlib.graph.parameter"] = parameter  # where version 1 names the class `Parameter`

_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")


def current_module_state(module_type: type, state: dict[str, Any]) -> dict[str, Any]:
    """A pickled module's attributes, in today's format."""
    attributes = dict(state)
    expect_known_version(version := attributes.pop("_pdlib_version", 1))
    if version == 1 and module_type.__module__.startswith("pdlib."):
        # It did not tell a frozen parameter from a buffer. pdlib's own layers have just these buffers.
        for name, value in attributes.items():
            if isinstance(value, Parameter) and name not in _BUFFERS:
                value.is_buffer = False
    return attributes
