"""bf16 and int8 against the peers' default settings and their own int8, with accuracy beside speed.

Each contender's note is its relative RMS error against pdlib's f32, on inputs that were not samples. The networks have
random weights, except for the cases whose names start with "trained".
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from attrs import evolve

import pdlib
import pdlib.onnx
from benchmarks.case import Cases, Contender, Contenders, Row, Settings, normal
from benchmarks.files import kept
from benchmarks.measure import compare, result_of
from benchmarks.models import draw_weights, tensors, twin
from benchmarks.networks import NETWORKS
from benchmarks.peers import Build, export, exported, load_torch, onnxruntime_contender
from benchmarks.runtimes import load_onnxruntime, load_openvino
from benchmarks.suites.generation import _export as export_smollm
from benchmarks.suites.sentences import _sentences
from examples.models import minilm, smollm
from examples.models.text import tokenizer
from pdlib import nn
from pdlib.desc.dtypes import Array

_UNCHECKED = np.inf  # the notes report the disagreement instead


def _perceptron(nn: Any) -> Any:
    return nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))


_TRAINING = {
    "perceptron": (_perceptron, lambda rng: normal(rng, 512, 768)),
    "resnet50": (NETWORKS["resnet50"].build, lambda rng: normal(rng, 8, 3, 128, 128)),
    "minilm": (NETWORKS["minilm"].build, lambda rng: rng.integers(0, 30000, (8, 128))),
}


def cases(settings: Settings) -> Cases:
    for precision in ("bf16", "int8"):
        yield f"trained minilm {precision}", partial(_minilm, settings, precision)
        yield f"distilbert {precision}", partial(_distilbert, settings, precision)
        for name in ("vit_b16", "resnet50", "efficientnet_b0"):
            yield f"{name} {precision}", partial(_network, settings, name, precision)
        yield f"trained smollm {precision}, a token", partial(_token, settings, precision)
    for name in _TRAINING:
        yield f"{name} bf16, a training step", partial(_training, settings, name)


def _narrowed(model: Any, precision: str, samples: Sequence[Any]) -> Any:
    return pdlib.quantize(model, samples) if precision == "int8" else copy.deepcopy(model).configure(precision="bf16")


def _network(settings: Settings, name: str, precision: str) -> Row:
    rng, network = settings.rng(), NETWORKS[name]
    model, x = network.build(nn), network.draw_input(settings.rng())
    build = partial(twin, network.build, draw_weights(model, settings.rng()))
    samples = [(network.draw_input(rng),) for _ in range(5)][1:]  # the first is x
    contenders = {f"pdlib {precision}": Contender(partial(_narrowed(model, precision, samples), x))}
    contenders |= _peers(settings, name, build, [x], samples if precision == "int8" else None)
    return _compared(settings, contenders, model(x), precision)


def _minilm(settings: Settings, precision: str) -> Row:
    """The errors include the positions of padding, where nearly all of OpenVINO's in int8 lies."""
    sentences, model = settings.rng().permutation(_sentences()).tolist(), minilm.pretrained()
    ids, mask = minilm.tokenize([sentence for sentence in sentences if len(sentence) < 200][:24])
    inputs, *samples = ((ids[at : at + 8], mask[at : at + 8].astype(np.float32)) for at in (0, 8, 16))

    def in_torch(torch: Any) -> Any:
        from benchmarks import torch_networks

        return partial(torch_networks.minilm, tensors(torch, model.state_dict()))

    narrow = _narrowed(model, precision, samples)
    contenders = {f"pdlib {precision}": Contender(partial(narrow, *inputs))}
    contenders |= _peers(settings, "trained-minilm", in_torch, inputs, samples if precision == "int8" else None)
    row, unseen = _compared(settings, contenders, model(*inputs), precision), sentences[-32:]
    cosines = (minilm.embed(narrow, unseen) * minilm.embed(model, unseen)).sum(1)
    return evolve(row, notes=row.notes | {"1000 (1 - cosine)": 1000 * float(1 - cosines.mean())})


def _distilbert(settings: Settings, precision: str) -> Row:
    """All libraries run one file."""
    rng, mask = settings.rng(), np.ones((1, 128), np.int64)
    inputs, *samples = ((rng.integers(1000, 30000, mask.shape), mask) for _ in range(5))
    path = kept(f"distilbert-{settings.seed}.onnx", partial(_write_distilbert, settings.seed, inputs))
    model = pdlib.onnx.load(path)
    contenders = {f"pdlib {precision}": Contender(partial(_narrowed(model, precision, samples), *inputs))}
    contenders |= _peers_on(settings, "distilbert", lambda: path, inputs, samples if precision == "int8" else None)
    return _compared(settings, contenders, model(*inputs), precision)


def _write_distilbert(seed: int, inputs: Sequence[Array], path: Path) -> None:
    torch = load_torch()
    from transformers import DistilBertConfig, DistilBertModel

    torch.manual_seed(seed)
    model = DistilBertModel(DistilBertConfig()).eval().requires_grad_(False)
    path.write_bytes(export(lambda ids, mask: model(ids, mask).last_hidden_state, inputs))


def _token(settings: Settings, precision: str) -> Row:
    """The token after 64 others, against pdlib's own f32 and ONNX Runtime's."""
    text = " ".join(settings.rng().permutation(_sentences())[:30])
    ids, model = np.array([tokenizer(smollm.REPOSITORY).encode(text).ids]), smollm.pretrained()
    models = {f"pdlib {precision}": _narrowed(model, precision, [ids[:, -128:]]), "pdlib f32": model}
    contenders = {
        name: Contender(partial(each, ids[:, 64:65], each(ids[:, :64])[1]), lambda result: result[0])
        for name, each in models.items()
    }
    if "onnxruntime" in settings.peers:
        contenders["onnxruntime"] = _token_in_onnxruntime(ids[:, :64], ids[:, 64:65])
    row = _compared(settings, contenders, result_of(contenders["pdlib f32"])[0], f"decoding in {precision}")
    narrow, exact = (_perplexity(each, ids[:, : 24 if settings.quick else 200]) for each in models.values())
    return evolve(row, notes=row.notes | {"perplexity over f32's": narrow / exact})


def _token_in_onnxruntime(prompt: Array, token: Array) -> Contender:
    from huggingface_hub import hf_hub_download

    path = kept("smollm.onnx", partial(export_smollm, hf_hub_download(smollm.REPOSITORY, "model.safetensors")))
    config = smollm.Config()
    empty = [np.zeros((1, config.key_heads, 0, config.width // config.heads), np.float32)] * (2 * config.layers)
    _, *cache = onnxruntime_contender(path, [prompt, *empty]).call()
    return Contender(onnxruntime_contender(path, [token, *cache]).call, lambda result: result[0][:, -1])


def _perplexity(model: Any, ids: Array) -> float:
    cache, losses = None, []
    for position, following in enumerate(islice(ids[0], 1, None)):
        logits, cache = model(ids[:, position : position + 1], cache)
        losses.append(np.logaddexp.reduce(logits[0]) - logits[0, following])
    return float(np.exp(np.mean(losses)))


def _training(settings: Settings, name: str) -> Row:
    """Both passes, without an optimiser. The error is that of all the parameters' gradients together.

    A deep network with random weights and batch norm amplifies any rounding, so ResNet-50's error is near 1.
    """
    rng, (build, draw_input) = settings.rng(), _TRAINING[name]
    model, x = build(nn), draw_input(rng)
    draw_weights(model, rng)
    dy = normal(rng, *model(x).shape)

    def step(each: Any) -> Any:
        return each.vjp(x)[1](dy, input_gradients=False)[1]

    def joined(gradients: dict[str, Array]) -> Array:
        return np.concatenate([gradient.ravel() for gradient in gradients.values()])

    models = {"pdlib bf16": _narrowed(model, "bf16", []), "pdlib f32": model}
    contenders = {label: Contender(partial(step, each), joined) for label, each in models.items()}
    return _compared(settings, contenders, joined(step(model)), "training")


def _compared(settings: Settings, contenders: Contenders, exact: Array, group: str) -> Row:
    errors = {
        f"error of {name}": float(np.linalg.norm(result_of(contender)[0] - exact) / np.linalg.norm(exact))
        for name, contender in contenders.items()
    }
    return evolve(compare(settings, contenders, turn=0.25, tolerance=_UNCHECKED, group=group), notes=errors)


def _peers(settings: Settings, name: str, build: Build, inputs: Sequence[Array], samples: Any) -> Contenders:
    return _peers_on(settings, name, partial(exported, settings, name, build, inputs), inputs, samples)


def _peers_on(
    settings: Settings, name: str, path: Callable[[], str], inputs: Sequence[Array], samples: Any
) -> Contenders:
    """The runtimes as they come and, given `samples`, in their own int8."""
    contenders: Contenders = {}
    if "onnxruntime" in settings.peers:
        contenders["onnxruntime"] = onnxruntime_contender(path(), inputs)
        if samples:
            quantised = kept(f"{name}-{settings.seed}-int8.onnx", partial(_write_onnxruntime_int8, path(), samples))
            contenders["onnxruntime int8"] = onnxruntime_contender(quantised, inputs)
    if "openvino" in settings.peers:
        contenders["openvino default"] = _in_openvino(path(), inputs)
        if samples:
            quantised = kept(f"{name}-{settings.seed}-nncf.xml", partial(_write_openvino_int8, path(), samples))
            contenders["openvino int8"] = _in_openvino(quantised, inputs)
    return contenders


def _in_openvino(path: str, inputs: Sequence[Array]) -> Contender:
    """What is not in int8 has OpenVINO's default precision, which is bf16 on a CPU that has it."""
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": pdlib.get_num_threads()}
    compiled = load_openvino().Core().compile_model(path, "CPU", config | {"ENABLE_HYPER_THREADING": True})
    infer = partial(compiled.create_infer_request().infer, list(inputs), share_inputs=True)
    return Contender(infer, lambda result: result.to_tuple())


def _write_openvino_int8(source: str, samples: Sequence[Sequence[Array]], target: Path) -> None:
    """NNCF's defaults, with its own scheme for transformers."""
    openvino = load_openvino()  # first, since it turns off the telemetry of both
    import nncf

    model = openvino.Core().read_model(source)
    is_transformer = sum(op.get_type_name() == "Convolution" for op in model.get_ops()) <= 1
    model_type = nncf.ModelType.TRANSFORMER if is_transformer else None
    quantised = nncf.quantize(model, nncf.Dataset(samples), model_type=model_type, subset_size=len(samples))
    openvino.save_model(quantised, target, compress_to_fp16=False)


def _write_onnxruntime_int8(source: str, samples: Sequence[Sequence[Array]], target: Path) -> None:
    """As its manual advises: static for convolutional networks, and dynamic for transformers."""
    load_onnxruntime()
    import onnx
    from onnxruntime import quantization

    # Weights that are still to be transposed would be passed over.
    quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
    source, graph = str(target), onnx.load(target).graph
    if sum(node.op_type == "Conv" for node in graph.node) <= 1:
        quantization.quantize_dynamic(source, target, per_channel=True)
        return
    feeds = ({entry.name: array for entry, array in zip(graph.input, batch, strict=True)} for batch in samples)
    reader = SimpleNamespace(get_next=partial(next, feeds, None))
    quantization.quantize_static(
        source, target, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
    )
