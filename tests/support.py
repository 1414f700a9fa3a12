"""What many test files need."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import pdlib

ROOT = Path(__file__).parent.parent


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def assert_close(actual, expected, tolerance=2e-5, name=""):
    """Equal shapes, NaN and inf in the same places, and no error beyond `tolerance` of the largest expected value."""
    actual, expected = np.asarray(actual).astype(np.float64), np.asarray(expected).astype(np.float64)
    assert actual.shape == expected.shape, name
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1e-30)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest, err_msg=name)


def views(array):
    """`array` as users really hold it: each has the same values in other strides."""
    wide = np.zeros([2 * size + 1 for size in array.shape], array.dtype)
    stepped = wide[(slice(1, None, 2),) * array.ndim]
    sliced = wide.copy()[tuple(slice(1, size + 1) for size in array.shape)]
    stepped[...] = sliced[...] = array
    read_only = array.copy()
    read_only.flags.writeable = False
    return {
        "fortran": np.array(array, order="F"),
        "transposed": np.moveaxis(np.moveaxis(array, 0, -1).copy(), -1, 0),
        "reversed": np.flip(np.flip(array).copy()),
        "sliced": sliced,
        "stepped": stepped,
        "read_only": read_only,
    }


def run_python(code, timeout=120, **environment):
    """Run `code` in a fresh interpreter, which must succeed, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def header_directory():
    """The folder with the C headers of the loaded oneDNN, or a skipped test."""
    include = Path(pdlib.info().library).resolve().parent.parent / "include"
    if not (include / "oneapi/dnnl/dnnl.h").exists():
        pytest.skip("oneDNN's headers are not installed beside the library")
    return include
