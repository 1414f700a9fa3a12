"""The grammar of the command line, apart from benchdnn's options, whose order counts."""

import argparse
import math
import re
from collections.abc import Sequence

from pdlib.cli.drivers import DRIVERS
from pdlib.cli.options import PASSES
from pdlib.graph.trace import PRECISIONS

_SUBJECTS = f"""what to explain or time:
  MODEL.onnx         a whole model, on made-up inputs
  LOG...             output of ONEDNN_VERBOSE=1: files, a pasted line, or - for standard input
  DRIVER PROBLEM...  such as conv mb1ic64ih56oc64kh3ph1 or matmul 8x16:16x32, or a file of problems
  --DRIVER ...       a benchdnn command line, with benchdnn's defaults

drivers: {" ".join(DRIVERS)}

benchdnn's options (--dir, --dt, --stag, --attr-post-ops, --batch and so on) count for the problems after them."""

# Written with "=", these are benchdnn's. A mark carries them past the parser's own options of the same names.
_SHARED = re.compile(r"--(?:mb|direction|tag)=[^=]*")
_MARK = "--benchdnn:"


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """The command and its own options. `words` holds all else in order: logs, drivers, problems, benchdnn's options."""
    parser = _build_parser()
    args, rest = parser.parse_known_args([_MARK + word if _SHARED.fullmatch(word) else word for word in argv])
    args.words = [word.removeprefix(_MARK) for word in rest]
    if args.command == "info" and args.words:
        parser.error(f"unrecognized arguments: {' '.join(args.words)}")
    return args


def problem_options(args: argparse.Namespace) -> dict[str, str]:
    """The parser's options that count for every problem, under the names that they have in a `Case`."""
    options = {"pass": args.prop_kind, "alg": args.algorithm, "direction": args.direction, "mb": args.mb}
    options |= {f"dtype={name}".rstrip("="): value for name, value in args.dtype}
    options |= {f"tag={name}": value for name, value in args.tag}
    options["no-bias"] = None if args.bias else "true"
    return {name: str(value) for name, value in options.items() if value is not None}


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


def _build_parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--json", action="store_true", help="print JSON instead of text")
    common.add_argument("--threads", type=int, metavar="N", help="the number of threads")

    problems = argparse.ArgumentParser(add_help=False)
    add = problems.add_argument_group("options for every problem of a driver").add_argument
    add("--pass", dest="prop_kind", choices=PASSES, help="default: forward_inference")
    add("--dtype", type=_assignment, action="append", default=[], metavar="[ARG=]TYPE", help="default: f32")
    add("--tag", type=_tag, action="append", default=[], metavar="ARG=TAG", help="pin a format, such as src=nhwc")
    add("--algorithm", help="such as winograd or gelu_erf; for rnn, the cell")
    add("--direction", help="for rnn; default: left2right")
    add("--mb", type=int, metavar="N", help="replace each problem's batch size")
    add("--no-bias", dest="bias", action="store_false", help="leave out the bias, or a normalisation's shift")

    models = argparse.ArgumentParser(add_help=False)
    add = models.add_argument_group("options for an ONNX model").add_argument
    add("--shape", action="append", default=[], metavar="NAME=SIZES", help="an input's shape, such as input_ids=1x128")
    add("--precision", choices=PRECISIONS, help="default: f32")

    parser = argparse.ArgumentParser(prog="pdlib", description="See what oneDNN chooses, and how fast that runs.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", parents=[common], help="show the library, instruction set, threads, types and BLAS")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            parents=[problems, models, common],
            help=summary,
            usage="%(prog)s [options] (MODEL.onnx | LOG... | DRIVER PROBLEM... | --DRIVER ...)",
            description=_SUBJECTS,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # --dt, --dir and --alg are benchdnn's
        )

    add_command("explain", "show the kernel, its alternatives and the chosen formats").set_defaults(seconds=None)
    bench = add_command("bench", "time the kernel")
    bench.add_argument("--seconds", type=seconds, default=0.5, help="for each problem; default: %(default)s")
    return parser
