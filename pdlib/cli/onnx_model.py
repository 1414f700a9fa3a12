"""`explain` and `bench` on an ONNX file, with made-up inputs."""

import json
import math
import re
import statistics
import time
from argparse import Namespace
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from pdlib.cli.arguments import problem_options
from pdlib.cli.console import show, tell
from pdlib.cli.timing import durations_of, expect_room
from pdlib.desc.checks import Shape
from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError, TraceError, UnimplementedError
from pdlib.plan.compiled import compile

_SHAPE = re.compile(r"(.+)=((?:\d{1,12}x)*\d{1,12}|)", re.ASCII | re.DOTALL)


def names_a_model(words: Sequence[str]) -> bool:
    """Whether the command is about an ONNX file."""
    return bool(words) and words[0].lower().endswith(".onnx")


def report_model(args: Namespace) -> int:
    """Print the plan of a call, or its time."""
    path, others = args.words[0], [*args.words[1:], *(f"--{name}" for name in problem_options(args))]
    if others:
        raise ArgumentError(f"{path}: expected only --shape, --precision and general options, got {' '.join(others)}")
    load = _loader()
    start = time.perf_counter()
    try:
        model = load(path).configure(precision=args.precision)
    except OSError as error:
        raise ArgumentError(f"{path}: expected a file that can be read, got: {error.strerror}") from None
    load_ms = 1e3 * (time.perf_counter() - start)
    shapes = _shapes(model.inputs, dict(map(_named_shape, args.shape)))
    feeds = {name: _made_up(name, model.inputs[name].dtype, shape) for name, shape in shapes.items()}
    record = {"model": path, "precision": args.precision or "f32", "inputs": shapes}
    if args.command == "explain":
        facts, text = _explain(model, feeds)
    else:
        facts, text = _bench(model, feeds, args.seconds, load_ms)
    if args.json:
        print(json.dumps(record | facts, indent=2))
    else:
        show(", ".join(f"{name!r}: {feed.dtype}{list(feed.shape)}" for name, feed in feeds.items()) + f"\n{text}")
    return 0


def _loader() -> Any:
    """The other commands work without the extra."""
    try:
        return import_module("pdlib.onnx").load
    except ModuleNotFoundError as error:
        raise UnimplementedError(str(error)) from None


def _named_shape(text: str) -> tuple[str, Shape]:
    if not (found := _SHAPE.fullmatch(text)):
        raise ArgumentError(f"--shape: expected NAME=SIZES, such as input_ids=1x128, got {text!r}")
    return found[1], tuple(int(size) for size in found[2].split("x") if size)


def _shapes(declared: Mapping[str, Any], given: Mapping[str, Shape]) -> dict[str, Shape]:
    """Each input's shape. A free size that one input settles counts for all that name it, and any other is 1."""
    if unknown := given.keys() - declared.keys():
        raise ArgumentError(f"--shape: expected an input among {list(declared)}, got {min(unknown)!r}")
    free = {
        label: size
        for name, shape in given.items()
        for label, size in zip(declared[name].shape or (), shape, strict=False)
        if isinstance(label, str)
    }
    shapes = {}
    for name, (_, axes) in declared.items():
        if name in given:
            shapes[name] = given[name]
        elif axes is None:
            raise ArgumentError(f"--shape: expected one for {name!r}, whose shape the file leaves open, got none")
        else:
            shapes[name] = tuple(size if isinstance(size, int) else free.get(size, 1) for size in axes)
            if not all(isinstance(size, int) or size in free for size in axes):
                tell(f"{name!r} is {declared[name]}, taken as {shapes[name]}; --shape sets its free sizes")
    return shapes


def _made_up(name: str, dtype: Any, shape: Shape) -> Array:
    """Reals from 0 to 1. Whole numbers are 1, which is valid as a token, as a length and in a mask."""
    if dtype is None or dtype.kind in "OUS":
        raise UnimplementedError(f"{name!r}: expected a tensor of numbers, which can be made up, got another input")
    expect_room(math.prod(shape) * dtype.itemsize)
    if dtype.kind in "iub":
        return np.ones(shape, dtype)
    return np.random.default_rng(0).random(shape, np.float32).astype(dtype)


def _explain(model: Any, feeds: Mapping[str, Array]) -> tuple[dict[str, Any], str]:
    try:
        plan = compile(model, *feeds.values())
    except TraceError:  # it runs in segments, which have no one list of steps
        text = model.explain(**feeds)
        return {"steps": None, "text": text}, text
    steps = [{"name": step.name, "kind": step.kind, "impl": step.impl, "notes": step.notes} for step in plan.steps]
    text = plan.explain()
    return {"steps": steps, "text": text}, text


def _bench(model: Any, feeds: Mapping[str, Array], seconds: float, load_ms: float) -> tuple[dict[str, Any], str]:
    start = time.perf_counter()
    model(**feeds)
    first_ms = 1e3 * (time.perf_counter() - start)
    durations = durations_of(lambda: model(**feeds), seconds)
    median_ms, best_ms = 1e3 * statistics.median(durations), 1e3 * min(durations)
    record = {"load_ms": load_ms, "first_call_ms": first_ms, "median_ms": median_ms, "best_ms": best_ms}
    text = (
        f"median {median_ms:.4f} ms, best {best_ms:.4f} ms of {len(durations)} calls; "
        f"loading {load_ms:.0f} ms, first call {first_ms:.0f} ms"
    )
    return record | {"calls": len(durations)}, text
