"""Measurements that need a process of their own. Each imports what it needs, since imports are part of the cost."""

import json
import os
import re
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any


def isolated(probe: Callable[..., Any], *arguments: object, store: str = "") -> Any:
    """The result of `probe(*arguments)` in a new interpreter, which keeps compiled kernels in `store` or nowhere."""
    code = f"import json, {probe.__module__} as module; print(json.dumps(module.{probe.__name__}(*{arguments!r})))"
    root = Path(__file__).parent.parent
    return json.loads(
        subprocess.check_output([sys.executable, "-c", code], cwd=root, env=os.environ | {"PDLIB_CACHE": store})
    )


def touch_free_memory() -> None:
    """Call it before a cold start. A virtual machine's host takes idle pages away, and their next user would pay."""
    bytearray(b"x").zfill(2**31)


def resident_bytes(field: str = "VmHWM") -> int:
    """The peak resident memory, or with "VmRSS" the present one. `getrusage` would count the parent's peak too."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def start_up(library: str) -> float:
    """The time to import PyTorch, or to import pdlib and run a first inner product."""
    start = time.perf_counter()
    module = __import__(library)
    if library == "pdlib":
        x = __import__("numpy").ones((16, 16), "float32")
        module.InnerProductFwdPD(x, x).create_primitive().execute(src=x, weights=x)
    return time.perf_counter() - start


def alternate_with_numpy(first: str) -> tuple[float, float]:
    """The time of a NumPy matmul and a pdlib call in turn, and the sum of their times alone."""
    __import__(first)
    import numpy as np

    import pdlib

    x = np.ones((256, 256), np.float32)
    pd = pdlib.InnerProductFwdPD(x, x, prop_kind="forward_inference")
    execute, weights = pd.create_primitive().execute, pd.pack("weights", x)

    def median(call: Callable[[], object]) -> float:
        time.sleep(0.25)
        return statistics.median(timeit.repeat(call, number=1, repeat=150))

    apart = median(lambda: x @ x) + median(lambda: execute(src=x, weights=weights))
    return median(lambda: (x @ x, execute(src=x, weights=weights))), apart


def resnet_peak(library: str, checkpoint: str, batch: int, threads: int) -> tuple[int, list[float]]:
    """The peak memory of a process that loads ResNet-18 and runs it three times, and the first image's logits."""
    import numpy as np

    images = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
    if library == "pdlib":
        from safetensors.numpy import load_file

        from examples.models.resnet import ResNet18

        model = ResNet18()
        model.load_state_dict(load_file(checkpoint))
        logits = [model(images) for _ in range(3)]
    else:
        import safetensors.torch
        import torch

        from benchmarks.torch_networks import resnet18

        torch.set_num_threads(threads)
        weights = safetensors.torch.load_file(checkpoint)
        with torch.inference_mode():
            logits = [resnet18(weights, torch.from_numpy(images)) for _ in range(3)]
    return resident_bytes(), logits[-1][0].tolist()


def first_call(name: str, file: str, input_file: str, threads: int) -> tuple[dict[str, float], list[float]]:
    """The time of each stage up to a network's first result, and its start. The file's type picks the library."""
    import numpy as np

    x, start = np.load(input_file), time.perf_counter()
    if file.endswith(".safetensors"):
        from safetensors.numpy import load_file

        from benchmarks.networks import NETWORKS
        from pdlib import nn

        imported, model = time.perf_counter(), NETWORKS[name].build(nn)
        model.load_state_dict(load_file(file), assign=True)
        loaded, result = time.perf_counter(), model(x)
    else:
        from benchmarks.runtimes import load_openvino, openvino_request

        load_openvino()
        imported, request = time.perf_counter(), openvino_request(file, threads)
        loaded, result = time.perf_counter(), request.infer([x])[0]
    stages = {"import": imported - start, "load": loaded - imported, "call": time.perf_counter() - loaded}
    return stages, result.ravel()[:1000].tolist()
