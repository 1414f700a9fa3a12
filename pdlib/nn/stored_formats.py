"""Opens pickles of earlier formats."""

import sys
from typing import Any

from pdlib.tracing import parameter
from pdlib.tracing.parameter import Parameter, expect_known_version

sys.modules["pdlib.graph.parameter"] = parameter  # where version 1 names the class `Parameter`

_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")
_OPTIONS = ("weight_decay", "momentum", "dampening", "nesterov", "betas", "eps", "decoupled_weight_decay")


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


def current_optimizer_state(state: dict[str, Any]) -> dict[str, Any]:
    """A pickled optimiser's attributes, in today's format."""
    attributes = dict(state)
    expect_known_version(version := attributes.pop("version", 1))
    if version > 1:
        return attributes
    # Options were attributes, and only Adam counted its steps.
    options = {name: attributes.pop(name) for name in _OPTIONS if name in attributes}
    options |= {"lr": attributes.pop("_lr"), "maximize": False} | ({"amsgrad": False} if "betas" in options else {})
    steps, arrays = attributes.pop("steps_taken", {}), attributes.pop("state")
    return attributes | {
        "_model": attributes.pop("model"),
        "_defaults": options,
        "_state": {name: (steps.get(name, 1), held) for name, held in arrays.items()},
        "param_groups": [options | {"params": None}],
    }
