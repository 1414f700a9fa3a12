"""The command line: which cases run, and where their results go."""

import argparse
import importlib
import json
import os
import platform
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from attrs import asdict, evolve

import pdlib
from benchmarks import report
from benchmarks.case import PEERS, Row, Settings
from benchmarks.measure import Disagreement
from benchmarks.other_checkout import OtherCheckout
from benchmarks.peak import peak_flops
from benchmarks.suites import SUITES

_EXPORTED = ("onnxruntime", "openvino")  # these get their models from PyTorch, through ONNX


def _is_installed(peer: str) -> bool:
    return all(map(find_spec, (peer, "onnx", "torch") if peer in _EXPORTED else (peer,)))


def _parse() -> argparse.Namespace:
    installed = list(filter(_is_installed, PEERS))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time pdlib beside its peers.")
    add = parser.add_argument
    add("suites", nargs="*", metavar="suite", help=f"default: all of {', '.join(SUITES)}")
    add("--seed", type=int, default=0, help="draws the fresh shapes and the data")
    add("--only", default="", metavar="SUBSTRING", help="run only the cases with this in their name")
    add("--peers", nargs="*", choices=installed, default=installed, help="default: all that are installed")
    add("--quick", action="store_true", help="fewer shapes and shorter turns")
    add("--rounds", type=int, default=3, help="each contender's number of turns; default: %(default)s")
    add("--against", type=Path, metavar="PATH", help="also time the pdlib of another built checkout, as 'other'")
    add("--torch-compile", action="store_true", help="also time PyTorch's inference through `torch.compile`")
    add("--json", type=Path, metavar="FILE", help="save the results; `python -m benchmarks.chart` draws them")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"expected suites among {', '.join(SUITES)}, got {', '.join(unknown)}")
    if args.rounds < 1 or args.seed < 0:
        parser.error("expected at least one round, and a seed from 0")
    if args.against and not (args.against / "pdlib").is_dir():
        parser.error(f"--against: expected a checkout with a folder pdlib, got {args.against}")
    return args


def _conditions(settings: Settings) -> dict[str, Any]:
    """What a reader needs in order to judge or repeat a run."""
    found = pdlib.info()
    return {
        "machine": f"{platform.machine()}, {found.isa}, {found.threads} threads",
        "peak GFLOP/s in f32": round(peak_flops() / 1e9),
        "versions": {"onednn": found.version} | {peer: version(peer) for peer in settings.peers},
        "environment": {
            name: value for name, value in os.environ.items() if name.startswith(("OMP_", "OPENBLAS_", "ONEDNN_"))
        },
        "settings": asdict(settings, filter=lambda field, _: field.name != "join"),
    }


def _with_share_of_peak(row: Row) -> Row:
    share = 100 * row.flops / next(iter(row.values.values())) / peak_flops()
    return evolve(row, notes=row.notes | {"% of peak": int(share)}) if row.flops else row


def _cases(suite: str, settings: Settings, other: OtherCheckout | None) -> dict[str, Callable[[], Row]]:
    cases = importlib.import_module(f"benchmarks.suites.{suite}").cases
    if other is None:
        return dict(cases(settings))
    running = ""

    def run(name: str, case: Callable[[], Row]) -> Row:
        nonlocal running
        running = name
        return case()

    joined = evolve(settings, join=lambda contenders: other.join(settings, suite, running, contenders))
    return {name: partial(run, name, case) for name, case in cases(joined)}


def main() -> int:
    """Run the chosen cases. The status is 1 if one failed or disagreed, or if none matched."""
    args = _parse()
    settings = Settings(args.seed, tuple(args.peers), args.quick, args.rounds, args.torch_compile)
    other = OtherCheckout(args.against) if args.against else None
    conditions = _conditions(settings)
    print(*(f"{name}: {value}" for name, value in conditions.items()), sep="\n")
    results: dict[str, dict[str, Row]] = {}
    failed = False
    for suite in args.suites or SUITES:
        for name, run in _cases(suite, settings, other).items():
            if args.only not in name:
                continue
            if suite not in results:
                print(f"\n{suite}")
            rows = results.setdefault(suite, {})
            try:
                rows[name] = _with_share_of_peak(run())
                print(report.line(name, rows[name]), flush=True)
            except (Disagreement, pdlib.Error) as error:
                print(f"  {name}: NOT TIMED, {error}")
                failed = True
        for line in report.summary(results.get(suite, {}).values()):
            print(line)
        pdlib.clear_caches()
        if args.json:
            suites = {suite: {name: asdict(row) for name, row in rows.items()} for suite, rows in results.items()}
            args.json.write_text(json.dumps(conditions | {"suites": suites}, indent=1))
    if other:
        other.close()
    if not results:
        print(f"no case has {args.only!r} in its name")
    return int(failed or not results)
