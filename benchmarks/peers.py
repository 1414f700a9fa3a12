"""One PyTorch function as a contender in PyTorch, ONNX Runtime and OpenVINO, with NumPy arrays in and out."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import ModuleType
from typing import Any

import pdlib
from benchmarks.case import Contender, Contenders, Settings, leaves
from benchmarks.files import kept
from benchmarks.runtimes import onnxruntime_session, openvino_request
from pdlib.desc.dtypes import Array

Function = Callable[..., Any]
Build = Callable[[ModuleType], Function]


@cache
def load_torch() -> ModuleType:
    """PyTorch, on as many threads as pdlib."""
    threads = pdlib.get_num_threads()
    import torch

    torch.set_num_threads(threads)
    return torch


def peers(settings: Settings, build: Build, *inputs: Array, keep_as: str = "") -> Contenders:
    """The chosen peers on the function that `build` makes from the `torch` module. `keep_as` names its ONNX file."""
    build = cache(build)
    contenders = _in_torch(settings, build(load_torch()), inputs) if "torch" in settings.peers else {}
    if runtimes := [name for name in _RUNTIMES if name in settings.peers]:
        model = exported(settings, keep_as, build, inputs) if keep_as else export(build(load_torch()), inputs)
        contenders |= {name: _RUNTIMES[name](model, inputs) for name in runtimes}
    return contenders


def _in_torch(settings: Settings, function: Function, inputs: Sequence[Array]) -> Contenders:
    from benchmarks.torch_networks import channels_last, tuned

    torch, contenders = load_torch(), {"torch": eager(function, *inputs)}
    if isinstance(function, torch.nn.Module) and any(weight.ndim == 4 for weight in function.parameters()):
        function = model = tuned(function)
        contenders["torch folded"] = eager(lambda x: model(channels_last(x)), *inputs)
    if settings.torch_compile:
        torch.compiler.reset()
        contenders["torch compiled"] = eager(torch.compile(function, options={"freezing": True}), *inputs)
    return contenders


def eager(function: Function, *inputs: Array) -> Contender:
    """`function` in PyTorch's inference mode, which is entered off the clock."""
    torch = load_torch()
    from_numpy = torch.from_numpy

    def call() -> Any:
        result = function(*map(from_numpy, inputs))
        return [tensor.numpy() for tensor in leaves(result)] if type(result) is tuple else result.numpy()

    return Contender(call, context=torch.inference_mode)


def export(function: Function, inputs: Sequence[Array], **options: Any) -> bytes:
    """`function` as an ONNX model."""
    torch, file = load_torch(), io.BytesIO()
    module = torch.nn.Module()
    module.function, module.forward = function, lambda *tensors: tuple(leaves(function(*tensors)))
    tensors = tuple(torch.tensor(array) for array in inputs)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), tensors, file, dynamo=False, opset_version=17, **options)
    return file.getvalue()


def exported(settings: Settings, name: str, build: Build, inputs: Sequence[Array]) -> str:
    """The path of an ONNX file that is kept between runs. `name` and the seed must fix its weights and shapes."""
    return kept(f"{name}-{settings.seed}.onnx", lambda path: path.write_bytes(export(build(load_torch()), inputs)))


def onnxruntime_contender(model: bytes | str, inputs: Sequence[Array]) -> Contender:
    """An ONNX model, or the one at a path, in ONNX Runtime."""
    session = onnxruntime_session(model, pdlib.get_num_threads())
    feed = {entry.name: array for entry, array in zip(session.get_inputs(), inputs, strict=True)}
    return Contender(partial(session.run, [entry.name for entry in session.get_outputs()], feed))


def openvino_contender(model: bytes | str, inputs: Sequence[Array]) -> Contender:
    """An ONNX model, or the one at a path, in OpenVINO."""
    request = openvino_request(model, pdlib.get_num_threads())
    return Contender(partial(request.infer, list(inputs), share_inputs=True), lambda result: result.to_tuple())


_RUNTIMES = {"onnxruntime": onnxruntime_contender, "openvino": openvino_contender}
