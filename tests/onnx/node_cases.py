"""ONNX's own node tests on plain numeric tensors: `python -m tests.onnx.node_cases [PATTERN]`."""

import re
import sys
import warnings
from collections import Counter
from functools import cache
from unittest import mock

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import pdlib
from pdlib.onnx import load, reference

# The first expect one draw of NumPy's generator. The others spell out log(1 + x) for an x that their own types lose in
# that sum, and expect x.
LEFT_OUT = re.compile("bernoulli|logsoftmax_small_log_probability_float(32|64).*expanded(_ver18)?$")


def _array(given):
    return onnx.numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else np.asarray(given)


def _is_plain(model):
    types = [info.type for info in (*model.graph.input, *model.graph.output)]
    return all(declared.tensor_type.elem_type not in (0, onnx.TensorProto.STRING) for declared in types)


@cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases(None) if _is_plain(case.model) and not LEFT_OUT.search(case.name)]


def _difference(case, got, wanted):
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"{got.dtype}{got.shape} for {wanted.dtype}{wanted.shape}"
    if wanted.dtype.kind in "iub":
        return "" if np.array_equal(got, wanted) else "other integers"
    # The expected values of 16-bit cases were rounded after every step, and pdlib's only at the end.
    rtol = max(case.rtol, {"float16": 2**-8, "bfloat16": 2**-5}.get(wanted.dtype.name, 0))
    wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
    got, wanted = got.astype(wide), wanted.astype(wide)
    with np.errstate(all="ignore"):
        is_close = np.isclose(got, wanted, rtol, case.atol, equal_nan=True)
        return "" if is_close.all() else f"off by {np.abs(got - wanted)[~is_close].max():.3g}"


def outcome(case):
    """The verdict, which is own, reference, refused or wrong, and the reason."""
    with mock.patch.object(reference, "_run", wraps=reference._run) as spy:
        try:
            model = load(case.model)
            for inputs, outputs in case.data_sets:
                feeds = {info.name: _array(given) for info, given in zip(case.model.graph.input, inputs, strict=False)}
                results = model(**feeds)
                for got, wanted in zip(results if len(outputs) > 1 else [results], outputs, strict=True):
                    if difference := _difference(case, got, _array(wanted)):
                        return "wrong", difference
        except pdlib.Error as error:
            return "refused", f"{error} {getattr(error, '__notes__', '')}"
    return "reference" if spy.called else "own", ""


def main(pattern=""):
    counts = Counter()
    for case in cases():
        if re.search(pattern, case.name):
            verdict, reason = outcome(case)
            counts[verdict] += 1
            if reason:
                print(f"{verdict} {case.name}: {reason[:300]}", flush=True)
    total = counts.total()
    print(f"{total} cases:", ", ".join(f"{count} {name} ({count / total:.1%})" for name, count in counts.most_common()))
    return bool(counts["wrong"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
