"""The grammar of the command line."""

import argparse
import math

from pdlib.cli.describe import DRIVERS, PASSES
from pdlib.desc.kinds.rnn.declaration import DIRECTIONS


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    return name, value


def _tag(text: str) -> tuple[str, str]:
    if not all(pair := _assignment(text)):
        raise argparse.ArgumentTypeError(f"expected ARG=TAG, such as src=nhwc, got {text!r}")
    return pair


def seconds(text: str) -> float:
    """A finite duration. argparse quotes this function's name when it refuses a value."""
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def build_parser() -> argparse.ArgumentParser:
    """The parser for all three commands."""
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--json", action="store_true", help="print JSON instead of text")
    common.add_argument("--threads", type=int, metavar="N", help="the number of threads")

    problems = argparse.ArgumentParser(add_help=False)
    add = problems.add_argument
    add("driver", choices=DRIVERS, help="the kind of primitive, by benchdnn's name")
    add("problems", nargs="+", metavar="problem", help="such as mb1ic64ih56oc64kh3ph1 or 8x16:16x32, or a file of them")
    add("--pass", dest="prop_kind", choices=PASSES, default="forward_inference", help="default: %(default)s")
    add("--dtype", type=_assignment, action="append", default=[], metavar="[ARG=]TYPE", help="default: f32")
    add("--tag", type=_tag, action="append", default=[], metavar="ARG=TAG", help="pin a format, such as src=nhwc")
    add("--algorithm", help="for conv, pool and lrn; for rnn, the cell")
    add("--direction", choices=DIRECTIONS, default="left2right", help="for rnn; default: %(default)s")
    add("--mb", type=int, metavar="N", help="replace each problem's batch size")
    add("--no-bias", dest="bias", action="store_false", help="leave out the bias, or batch norm's shift")

    parser = argparse.ArgumentParser(prog="pdlib", description="See what oneDNN chooses, and how fast that runs.")
    command = parser.add_subparsers(dest="command", required=True).add_parser
    command("info", parents=[common], help="show the library, instruction set, threads, types and BLAS")
    command("explain", parents=[problems, common], help="show the kernel, its alternatives and the chosen formats")
    bench = command("bench", parents=[problems, common], help="time the kernel")
    bench.add_argument("--seconds", type=seconds, default=0.5, help="for each problem; default: %(default)s")
    return parser
