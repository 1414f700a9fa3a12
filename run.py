"""Sets up an environment beside this file and runs pdlib in it.

python run.py demo          train a digit classifier
python run.py test [ARGS]   run the tests; ARGS go to pytest
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# For each command, what pip installs and what Python then runs.
COMMANDS = {
    "demo": (["--editable", ".", "scikit-learn"], ["examples/01_train_digits.py"]),
    "test": (["--editable", ".[test]"], ["-m", "pytest"]),
}
INSTALL_DEPENDS_ON = ["run.py", "pyproject.toml", "pdlib/cffi_build/declarations.h"]


def run(*command):
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(status)


def environment(name, requirements):
    """The Python of the command's own environment, which is made or brought up to date first."""
    home = ROOT / f".venv-{name}"
    python, stamp = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python"), home / "installed"
    wanted = hashlib.sha256(b"".join((ROOT / path).read_bytes() for path in INSTALL_DEPENDS_ON)).hexdigest()
    is_built = (ROOT / "pdlib/cffi_build/_dnnl.py").exists()
    if not (is_built and python.exists() and stamp.exists() and stamp.read_text() == wanted):
        print(f"Installing pdlib and what it needs into {home.name}. This happens once.", flush=True)
        run(sys.executable, "-m", "venv", home)
        run(python, "-m", "pip", "install", "--disable-pip-version-check", *requirements)
        stamp.write_text(wanted)
    return python


def main(name="", *arguments):
    if name not in COMMANDS:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036  (this file is the one that an older Python may meet)
        sys.exit(f"pdlib needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    requirements, command = COMMANDS[name]
    run(environment(name, requirements), *command, *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
