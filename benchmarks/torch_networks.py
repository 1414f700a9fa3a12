"""ResNet-18, MiniLM and SmolLM2 in plain PyTorch, as functions of checkpoints. They share no code with pdlib's."""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

Weights = Mapping[str, Tensor]


def _norm_after(conv: str) -> str:
    return conv.replace("conv", "bn").replace("downsample.0", "downsample.1")


def resnet18(weights: Weights, x: Tensor) -> Tensor:
    """The logits of a batch of images."""

    def conv(name: str, x: Tensor, stride: int = 1) -> Tensor:
        kernel, folded_bias, norm = weights[f"{name}.weight"], weights.get(f"{name}.bias"), _norm_after(name)
        x = functional.conv2d(x, kernel, folded_bias, stride, int(kernel.shape[-1]) // 2)
        if folded_bias is not None:
            return x
        mean, variance = weights[f"{norm}.running_mean"], weights[f"{norm}.running_var"]
        return functional.batch_norm(x, mean, variance, weights[f"{norm}.weight"], weights[f"{norm}.bias"])

    x = functional.max_pool2d(conv("conv1", x, 2).relu_(), 3, 2, 1)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = conv(f"{block}.conv2", conv(f"{block}.conv1", x, 2 if shrinks else 1).relu_())
        x = y.add_(conv(f"{block}.downsample.0", x, 2) if shrinks else x).relu_()
    return functional.linear(functional.adaptive_avg_pool2d(x, 1).flatten(1), weights["fc.weight"], weights["fc.bias"])


def folded(weights: Weights) -> Weights:
    """ResNet's weights with each batch norm folded into its convolution, and the kernels channels-last."""
    result = dict(weights)
    for conv in (name.removesuffix(".weight") for name, tensor in weights.items() if tensor.ndim == 4):
        norm = _norm_after(conv)
        scale = weights[f"{norm}.weight"] / (weights[f"{norm}.running_var"] + 1e-5).sqrt()
        result[f"{conv}.weight"] = channels_last(weights[f"{conv}.weight"] * scale[:, None, None, None])
        result[f"{conv}.bias"] = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    return result


def tuned(model: torch.nn.Module) -> torch.nn.Module:
    """A copy of a model with batch norms folded, activations in place and kernels channels-last."""
    model = copy.deepcopy(model)
    for part in list(model.modules()):
        if isinstance(part, torch.nn.Sequential) and list(map(type, part)) == [torch.nn.Conv2d, torch.nn.BatchNorm2d]:
            part[0] = fuse_conv_bn_eval(part[0], part.pop(1))
        elif hasattr(part, "inplace"):
            part.inplace = True
    return model.to(memory_format=torch.channels_last)


def channels_last(x: Tensor) -> Tensor:
    """`x` in the layout that PyTorch's convolutions are fastest in."""
    return x.contiguous(memory_format=torch.channels_last)


def minilm(weights: Weights, ids: Tensor, mask: Tensor) -> Tensor:
    """The last hidden states of a batch of token ids, where `mask` is 0 for padding."""

    def dense(name: str, x: Tensor) -> Tensor:
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, x: Tensor) -> Tensor:
        scale, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        return functional.layer_norm(x, (384,), scale, shift, 1e-12)

    (batch, length), visible = map(int, ids.shape), mask[:, None, None, :] > 0
    words, types, positions = (
        weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "token_type", "position")
    )
    x = norm("embeddings", functional.embedding(ids, words) + types[0] + positions[:length])
    for layer in (f"encoder.layer.{index}" for index in range(6)):
        query, key, value = (
            dense(f"{layer}.attention.self.{name}", x).view(batch, length, 12, 32).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, visible).transpose(1, 2).flatten(2)
        x = norm(f"{layer}.attention.output", dense(f"{layer}.attention.output.dense", mixed) + x)
        wide = functional.gelu(dense(f"{layer}.intermediate.dense", x))
        x = norm(f"{layer}.output", dense(f"{layer}.output.dense", wide) + x)
    return x


def smollm(weights: Weights, ids: Tensor, *cache: Tensor) -> tuple[Tensor, ...]:
    """The next token's logits for one sequence, then each layer's keys and values, which `cache` has for the past."""

    def dense(name: str, x: Tensor) -> Tensor:
        return functional.linear(x, weights[f"{name}.weight"])

    def norm(name: str, x: Tensor) -> Tensor:
        return weights[f"{name}.weight"] * (x / (x.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt())

    def heads(name: str, x: Tensor, count: int) -> Tensor:
        return dense(name, x).view(1, -1, count, 64).transpose(1, 2)

    def rotate(x: Tensor) -> Tensor:
        return x * cos + torch.cat([-x[..., 32:], x[..., :32]], -1) * sin

    start, longer = cache[0].shape[2], []
    everywhere = torch.arange(start + ids.shape[1])
    positions = everywhere[start:, None]
    angles = positions * (1e5 ** -(torch.arange(32) / 32)).repeat(2)
    # The three query heads that share keys are stacked as rows, so that the cache is never repeated.
    cos, sin, bias = angles.cos(), angles.sin(), ((everywhere > positions) * -1e9).repeat(3, 1)
    x = functional.embedding(ids, weights["model.embed_tokens.weight"])
    for index in range(30):
        layer = f"model.layers.{index}"
        y = norm(f"{layer}.input_layernorm", x)
        query = rotate(heads(f"{layer}.self_attn.q_proj", y, 9)).reshape(1, 3, -1, 64)
        key = torch.cat([cache[2 * index], rotate(heads(f"{layer}.self_attn.k_proj", y, 3))], 2)
        value = torch.cat([cache[2 * index + 1], heads(f"{layer}.self_attn.v_proj", y, 3)], 2)
        mixed = (query @ key.transpose(2, 3) / 8 + bias).softmax(-1) @ value
        x = x + dense(f"{layer}.self_attn.o_proj", mixed.view(1, 9, -1, 64).transpose(1, 2).reshape(1, -1, 576))
        y = norm(f"{layer}.post_attention_layernorm", x)
        gated = functional.silu(dense(f"{layer}.mlp.gate_proj", y)) * dense(f"{layer}.mlp.up_proj", y)
        x = x + dense(f"{layer}.mlp.down_proj", gated)
        longer += [key, value]
    return dense("model.embed_tokens", norm("model.norm", x[:, -1:])), *longer
