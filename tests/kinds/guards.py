"""Runs a descriptor's kernel with each tensor, and its scratch, right against pages that must not be touched."""

import numpy as np

from pdlib import Memory
from tests.generated.support import run_guarded


def run_between_guard_pages(pd, inputs):
    """The outputs of `pd`. Only pdlib's own kernels promise to read no byte beyond a tensor."""

    def held(name, value):
        if pd.md(name).is_plain and name != "workspace":
            return np.reshape(value, pd.md(name).shape)
        if name in pd.outputs:
            return Memory.from_array(value).reorder(pd.md(name))._data
        return (value if name == "workspace" else pd.pack(name, value))._data

    results = run_guarded(pd.choice, {name: held(name, value) for name, value in inputs.items()})
    outputs = {name: md for name, md in pd.outputs.items() if name != "workspace"}
    return {name: results[name] if md.is_plain else Memory._wrap(md, results[name]) for name, md in outputs.items()}
