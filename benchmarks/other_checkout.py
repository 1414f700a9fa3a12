"""pdlib from another checkout as a contender. A worker process sets up the same case, and takes its turns on request.

The worker runs these benchmarks with that checkout's `pdlib` and `examples`.
"""

import importlib
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import IO, Any, NoReturn

from attrs import evolve

import pdlib
from benchmarks.case import OTHER, Contender, Contenders, Settings
from benchmarks.measure import result_of, turn_of

# `benchmarks` is imported before the other checkout goes on the path, so it stays this one.
_WORKER = "import sys, benchmarks; sys.path.insert(0, sys.argv[1]); import benchmarks.other_checkout as o; o.work()"


class OtherCheckout:
    """The worker, from outside. It ends when its input closes."""

    def __init__(self, path: Path) -> None:
        command, root = [sys.executable, "-c", _WORKER, path.resolve()], Path(__file__).parent.parent
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=root)

    def join(self, settings: Settings, suite: str, case: str, contenders: Contenders) -> Contenders:
        """`contenders`, and the worker's for the same case, which have "other" for "pdlib" in their names."""
        names = self._ask("case", evolve(settings, peers=()), suite, case)
        return contenders | {
            name.replace("pdlib", OTHER): Contender(
                partial(self._ask, "result", name), turn=partial(self._ask, "turn", name)
            )
            for name in names
        }

    def close(self) -> None:
        """End the worker."""
        self._process.communicate()

    def _ask(self, *request: object) -> Any:
        _send(self._process.stdin, request)
        return pickle.load(self._process.stdout)


class _SetUp(Exception):
    """Carries a case's contenders out of it, before it times them."""


def _stop(contenders: Contenders) -> NoReturn:
    raise _SetUp(contenders)


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _set_up(settings: Settings, suite: str, case: str) -> tuple[Contenders, dict[str, Any]]:
    """A case's contenders and their results, or none if this pdlib cannot run it."""
    pdlib.clear_caches()
    try:
        try:
            dict(importlib.import_module(f"benchmarks.suites.{suite}").cases(evolve(settings, join=_stop)))[case]()
        except _SetUp as done:
            return done.args[0], {name: result_of(contender) for name, contender in done.args[0].items()}
    except Exception as error:
        print(f"  {case}: the other checkout cannot run it, {error!r}")
    return {}, {}


def work() -> None:
    """Answer requests until the input closes."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    contenders, results = {}, {}
    while sys.stdin.buffer.peek(1):
        match pickle.load(sys.stdin.buffer):
            case "case", settings, suite, case:
                contenders, results = _set_up(settings, suite, case)
                _send(answers, list(contenders))
            case "result", name:
                _send(answers, results[name])
            case "turn", name, seconds:
                _send(answers, turn_of(contenders[name], seconds))
