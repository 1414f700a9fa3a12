"""MiniLM-L6, a small BERT, with the keys of its checkpoint."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from pdlib import nn
from pdlib.nn import functional as F

from .text import ids_and_mask

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
WIDTH, HEADS, LAYERS, EPSILON = 384, 12, 6, 1e-12


class Embeddings(nn.Module):
    """A vector for each token, from its word and its position. Every token is of type 0."""

    def __init__(self) -> None:
        self.word_embeddings, self.position_embeddings = nn.Embedding(30522, WIDTH), nn.Embedding(512, WIDTH)
        self.token_type_embeddings, self.LayerNorm = nn.Embedding(2, WIDTH), nn.LayerNorm(WIDTH, EPSILON)

    def forward(self, ids: Any) -> Any:
        fixed = self.position_embeddings(np.arange(ids.shape[1])) + self.token_type_embeddings.weight[0]
        return self.LayerNorm(self.word_embeddings(ids) + fixed)


class SelfAttention(nn.Module):
    """Multi-head attention of a sequence to itself."""

    def __init__(self) -> None:
        self.query, self.key, self.value = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x: Any, bias: Any) -> Any:
        parts = self.query(x), self.key(x), self.value(x)
        query, key, value = (part.reshape(*x.shape[:2], HEADS, -1).transpose(0, 2, 1, 3) for part in parts)
        return F.scaled_dot_product_attention(query, key, value, attn_mask=bias).transpose(0, 2, 1, 3).reshape(x.shape)


class Output(nn.Module):
    """Projects back to the model's width, adds the shortcut and normalises."""

    def __init__(self, inputs: int) -> None:
        self.dense, self.LayerNorm = nn.Linear(inputs, WIDTH), nn.LayerNorm(WIDTH, EPSILON)

    def forward(self, x: Any, shortcut: Any) -> Any:
        return self.LayerNorm(self.dense(x) + shortcut)


class Layer(nn.Module):
    """Attention, then a two-layer perceptron."""

    def __init__(self) -> None:
        self.attention = nn.ModuleDict({"self": SelfAttention(), "output": Output(WIDTH)})
        self.intermediate = nn.ModuleDict({"dense": nn.Linear(WIDTH, 4 * WIDTH)})
        self.output = Output(4 * WIDTH)

    def forward(self, x: Any, bias: Any) -> Any:
        x = self.attention["output"](self.attention["self"](x, bias), x)
        return self.output(F.gelu(self.intermediate["dense"](x)), x)


class MiniLM(nn.Module):
    """From token ids (N, T), and a mask that is 0 for padding and 1 elsewhere, to hidden states (N, T, 384)."""

    def __init__(self) -> None:
        self.embeddings = Embeddings()
        self.encoder = nn.ModuleDict({"layer": nn.ModuleList(Layer() for _ in range(LAYERS))})

    def forward(self, ids: Any, mask: Any) -> Any:
        x, bias = self.embeddings(ids), (mask[:, None, None, :] - 1) * 1e9
        for layer in self.encoder["layer"]:
            x = layer(x, bias)
        return x


def pretrained() -> MiniLM:
    """The trained network. The first call downloads 91 MB."""
    from huggingface_hub import hf_hub_download

    model, arrays = MiniLM(), load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    # The checkpoint also holds BERT's pooler, which sentence embeddings do not use.
    model.load_state_dict({name: arrays[name] for name in model.state_dict()}, assign=True)
    return model


def tokenize(sentences: list[str]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The ids and the mask of the sentences, cut to 128 tokens and padded to the longest."""
    return ids_and_mask(REPOSITORY, sentences)


def embed(model: MiniLM, sentences: list[str]) -> NDArray[np.float32]:
    """For each sentence, the mean of its tokens' states, scaled to length 1."""
    ids, mask = tokenize(sentences)
    sums: NDArray[np.float32] = model(ids, mask).sum(axis=1, where=mask[..., None] > 0)
    sums /= np.linalg.norm(sums, axis=1, keepdims=True)
    return sums
