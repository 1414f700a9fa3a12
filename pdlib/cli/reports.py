"""What `explain` and `bench` say about a descriptor, as a record for JSON and as text."""

import statistics
from typing import Any, NamedTuple

from pdlib.cli.describe import Job
from pdlib.cli.timing import count_operations, time_calls


class Report(NamedTuple):
    """The same facts in both forms."""

    record: dict[str, Any]
    text: str


def on(title: str, job: Job, seconds: float | None) -> Report:
    """The report of `bench`, or without `seconds` that of `explain`."""
    return _explain(title, job) if seconds is None else _bench(title, job, seconds)


def _explain(title: str, job: Job) -> Report:
    """The kernel, each argument's shape and format, and the other kernels that apply."""
    pd = job.pd
    alternatives = [other.impl for other in pd.alternatives()]
    arguments = {
        name: {"use": pd.arg_usage(name), "shape": md.shape, "dtype": md.data_type, "format": md.format}
        for name, md in (pd.inputs | pd.outputs).items()
    }
    record = _summary(job) | {"alternatives": alternatives, "arguments": arguments}
    return Report(record, f"{title}\n{pd}\nalternatives: {', '.join(alternatives) or 'none'}\n")


BENCH_HEADER = f"{'median ms':>11} {'best ms':>11} {'GFLOP/s':>8}  {'kernel':<24} problem"


def _bench(title: str, job: Job, seconds: float) -> Report:
    """The time of a bound call, as a row under `BENCH_HEADER`."""
    durations, operations = time_calls(job, seconds), count_operations(job.pd)
    median_ms, best_ms = 1e3 * statistics.median(durations), 1e3 * min(durations)
    gflops = None if operations is None else operations / median_ms / 1e6
    record = {"calls": len(durations), "median_ms": median_ms, "best_ms": best_ms}
    rate = "-" if gflops is None else f"{gflops:.1f}"
    text = f"{median_ms:11.4f} {best_ms:11.4f} {rate:>8}  {job.pd.impl:<24} {title}"
    return Report(_summary(job) | record | {"operations": operations, "gflops": gflops}, text)


def _summary(job: Job) -> dict[str, Any]:
    return {"kind": job.pd.kind, "prop_kind": job.pd.prop_kind, "impl": job.pd.impl, "notes": job.notes}
