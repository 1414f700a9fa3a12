"""Processes and libraries that stand in for pdlib's surroundings."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
needs_compiler = pytest.mark.skipif(not shutil.which("cc") or sys.platform != "linux", reason="needs cc on Linux")

_SETTINGS = ("OMP_", "GOMP_", "OPENBLAS_", "PDLIB_KEEP_BLAS", "ONEDNN_PRIMITIVE", "DNNL_PRIMITIVE")


def build(path, source, *options):
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path, *options], input=source, text=True, check=True)
    return str(path)


def run_with_defaults(*pieces, **environment):
    """Run code in a fresh interpreter with no settings for threads or caches but those given, for all it prints."""
    defaults = {name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)}
    command = [sys.executable, "-c", "\n".join(map(textwrap.dedent, pieces))]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 120}
    done = subprocess.run(command, env=defaults | environment, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout
