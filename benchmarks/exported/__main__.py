"""Export models ahead of the tests or benchmarks, perhaps from another environment."""

import argparse

from benchmarks.exported.catalogue import MODELS
from benchmarks.exported.files import EXPORTERS, exported

parser = argparse.ArgumentParser(prog="python -m benchmarks.exported", description=__doc__)
parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL", help=f"default: {' '.join(MODELS)}")
parser.add_argument("--exporter", choices=EXPORTERS, help="default: both")
parser.add_argument("--full", action="store_true", help="at full size, for the benchmarks")
args = parser.parse_args()
for name in args.models:
    for exporter in [args.exporter] if args.exporter else EXPORTERS:
        print(exported(name, exporter, args.full), flush=True)
