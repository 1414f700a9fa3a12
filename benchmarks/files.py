"""Files that are slow to make, kept between runs. The folder may be deleted at any time."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pdlib-benchmarks"

_DEFINITIONS = ("models.py", "networks.py", "torch_networks.py")  # a change to one makes every file anew


def kept(name: str, write: Callable[[Path], object]) -> str:
    """The path of the file `name`. If it is missing, `write(path)` makes it, and perhaps others beside it."""
    sources = b"".join(Path(__file__).with_name(source).read_bytes() for source in _DEFINITIONS)
    path = FOLDER / hashlib.sha256(sources).hexdigest()[:8] / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=FOLDER) as draft:
            write(Path(draft, name))
            for file in sorted(Path(draft).iterdir(), key=lambda file: file.name == name):
                file.replace(path.with_name(file.name))
    return str(path)
