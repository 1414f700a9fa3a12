"""SmolLM2-135M, a small Llama, with the keys of its checkpoint less their leading "model."."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdlib import nn
from pdlib.nn import functional as F

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
END_OF_TURN, EPSILON, ROTARY_BASE = 2, 1e-5, 100_000

Past = tuple[Any, Any]  # one layer's keys and values for the tokens so far, each (N, key heads, T, head size)


class Config(NamedTuple):
    """The sizes of the model."""

    vocabulary: int = 49152
    width: int = 576
    hidden: int = 1536
    heads: int = 9
    key_heads: int = 3
    layers: int = 30


def rotate(x: Any, cos: Any, sin: Any) -> Any:
    """Rotary embedding: turns each pair of channels, one from each half, by an angle that grows with the position."""
    first, second = np.split(x, 2, axis=-1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Attention(nn.Module):
    """Causal attention, where several query heads share each head of keys and values."""

    def __init__(self, config: Config) -> None:
        self.head_size = config.width // config.heads
        shared = config.key_heads * self.head_size
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (
            nn.Linear(config.width, outputs, bias=False) for outputs in (config.width, shared, shared, config.width)
        )

    def forward(self, x: Any, past: Past | None, cos: Any, sin: Any, visible: Any) -> tuple[Any, Past]:
        parts = self.q_proj(x), self.k_proj(x), self.v_proj(x)
        query, key, value = (part.reshape(*x.shape[:2], -1, self.head_size).swapaxes(1, 2) for part in parts)
        query, key = rotate(query, cos, sin), rotate(key, cos, sin)
        if past is not None:
            key, value = np.concatenate([past[0], key], axis=2), np.concatenate([past[1], value], axis=2)
        mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=visible, enable_gqa=True)
        return self.o_proj(mixed.swapaxes(1, 2).reshape(x.shape)), (key, value)


class GatedMLP(nn.Module):
    """A two-layer perceptron with a SiLU gate."""

    def __init__(self, config: Config) -> None:
        self.gate_proj = nn.Linear(config.width, config.hidden, bias=False)
        self.up_proj = nn.Linear(config.width, config.hidden, bias=False)
        self.down_proj = nn.Linear(config.hidden, config.width, bias=False)

    def forward(self, x: Any) -> Any:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    """Attention, then the perceptron, each after a norm and with a shortcut around it."""

    def __init__(self, config: Config) -> None:
        self.input_layernorm, self.self_attn = nn.RMSNorm(config.width, EPSILON), Attention(config)
        self.post_attention_layernorm, self.mlp = nn.RMSNorm(config.width, EPSILON), GatedMLP(config)

    def forward(self, x: Any, past: Past | None, cos: Any, sin: Any, visible: Any) -> tuple[Any, Past]:
        attended, past = self.self_attn(self.input_layernorm(x), past, cos, sin, visible)
        x = x + attended
        return x + self.mlp(self.post_attention_layernorm(x)), past


class SmolLM(nn.Module):
    """From new token ids (N, T) and the cache of the earlier ones, to the next token's logits and the longer cache."""

    def __init__(self, config: Config) -> None:
        self.embed_tokens = nn.Embedding(config.vocabulary, config.width)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        self.norm = nn.RMSNorm(config.width, EPSILON)
        self.frequencies = ROTARY_BASE ** -np.linspace(0, 1, config.width // config.heads // 2, endpoint=False)

    def forward(self, ids: Any, cache: Sequence[Past] | None = None) -> tuple[Any, tuple[Past, ...]]:
        start = 0 if cache is None else cache[0][0].shape[2]
        stop = start + ids.shape[1]
        positions = np.arange(start, stop)[:, None]
        angles, visible = positions * self.frequencies, np.arange(stop) <= positions
        x, cos, sin, longer = self.embed_tokens(ids), np.cos(angles), np.sin(angles), []
        for index, layer in enumerate(self.layers):
            x, past = layer(x, None if cache is None else cache[index], cos, sin, visible)
            longer.append(past)
        return F.linear(self.norm(x[:, -1]), self.embed_tokens.weight), tuple(longer)


def generate(model: SmolLM, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest next token, again and again."""
    logits, cache = model(np.array([prompt]))
    while True:
        yield (token := int(logits.argmax()))
        logits, cache = model(np.array([[token]]), cache)


def read_bf16(path: str | Path, name: str) -> NDArray[np.float32]:
    """One bf16 tensor of a safetensors file. NumPy lacks that type, whose bits are the upper half of a float32's."""
    with Path(path).open("rb") as file:
        entry = json.loads(file.read(int.from_bytes(file.read(8), "little")))[name]
        start, stop = entry["data_offsets"]
        halves = np.fromfile(file, np.uint16, (stop - start) // 2, offset=start)
    return np.left_shift(halves, 16, dtype=np.uint32).view(np.float32).reshape(entry["shape"])


def load(path: str | Path, config: Config) -> SmolLM:
    """A model from a bf16 checkpoint. It grows as it loads, so that the process never holds much beside the weights."""

    def filled(module: Any, prefix: str) -> Any:
        for name, _ in module.named_parameters():
            module.load_state_dict({name: read_bf16(path, f"{prefix}.{name}")}, strict=False, assign=True)
        return module

    model: SmolLM = filled(SmolLM(config._replace(layers=0)), "model")
    for index in range(config.layers):
        model.layers.append(filled(Layer(config), f"model.layers.{index}"))
    return model


def pretrained() -> SmolLM:
    """The trained network. The first call downloads 269 MB."""
    from huggingface_hub import hf_hub_download

    return load(hf_hub_download(REPOSITORY, "model.safetensors"), Config())


def chat_prompt(question: str) -> str:
    """A question in the form that the model was trained to answer."""
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
