"""The models in PyTorch, from torchvision, timm and transformers, with random weights."""

from collections.abc import Callable
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn

from benchmarks.exported.catalogue import VOCABULARY


class _Flat(nn.Module):
    """`call(model, *tensors)`, which gives a tuple of tensors."""

    def __init__(self, model: nn.Module, call: Callable[..., Any] = lambda model, *tensors: (model(*tensors),)) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *tensors: Tensor) -> Any:
        return self.call(self.model, *tensors)


def _resnet50(is_full: bool) -> nn.Module:
    resnet = torchvision.models.resnet
    return _Flat(resnet.resnet50() if is_full else resnet.ResNet(resnet.Bottleneck, [1] * 4, 10, width_per_group=8))


def _mobilenet_v3(is_full: bool) -> nn.Module:
    models = torchvision.models
    return _Flat(models.mobilenet_v3_large() if is_full else models.mobilenet_v3_small(num_classes=10, width_mult=0.5))


def _efficientnet(is_full: bool) -> nn.Module:
    return _Flat(timm.create_model("efficientnet_b0" if is_full else "test_efficientnet"))


def _convnext(is_full: bool) -> nn.Module:
    small = {} if is_full else {"depths": (1, 1, 1, 1), "dims": (16, 24, 32, 48)}
    return _Flat(timm.create_model("convnext_tiny", ls_init_value=0.5, **small))


def _deeplab_v3(is_full: bool) -> nn.Module:
    models = torchvision.models.segmentation
    build = models.deeplabv3_resnet50 if is_full else models.deeplabv3_mobilenet_v3_large
    return _Flat(build(weights_backbone=None), lambda model, images: (model(images)["out"],))


def _swin(is_full: bool) -> nn.Module:
    small = {"img_size": 64, "window_size": 4, "embed_dim": 16, "depths": (2, 2), "num_heads": (2, 4)}
    return _Flat(timm.create_model("swin_tiny_patch4_window7_224", **{} if is_full else small))


def _vit(is_full: bool) -> nn.Module:
    small = {"img_size": 64, "embed_dim": 32, "depth": 2, "num_heads": 2}
    return _Flat(timm.create_model("vit_base_patch16_224", **{} if is_full else small))


_SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
}


def _bert(is_full: bool) -> nn.Module:
    model = transformers.BertModel(transformers.BertConfig(**{} if is_full else _SMALL))
    return _Flat(model, lambda model, ids, mask: model(ids, mask).to_tuple())


def _t5(is_full: bool) -> nn.Module:
    small = {"vocab_size": VOCABULARY, "d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    config = transformers.T5Config(**{} if is_full else small, attn_implementation="eager")
    model = transformers.T5ForConditionalGeneration(config)
    return _Flat(model, lambda model, ids, mask, target: (model(ids, mask, target, use_cache=False).logits,))


def _with_cache(model: nn.Module, ids: Tensor, mask: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
    cache = transformers.DynamicCache()
    for layer, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
        cache.update(key, value, layer)
    logits = model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
    return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def _gpt2(is_full: bool) -> nn.Module:
    small = {"vocab_size": VOCABULARY, "n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2}
    return _Flat(transformers.GPT2LMHeadModel(transformers.GPT2Config(**{} if is_full else small)), _with_cache)


def _smollm2(is_full: bool) -> nn.Module:
    full = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    sizes = full | {"num_attention_heads": 9} if is_full else _SMALL
    config = transformers.LlamaConfig(**sizes, num_key_value_heads=3 if is_full else 2, tie_word_embeddings=True)
    return _Flat(transformers.LlamaForCausalLM(config), _with_cache)


def _whisper(is_full: bool) -> Any:
    small = {"vocab_size": VOCABULARY, "d_model": 32, "num_mel_bins": 8, "max_source_positions": 20, "init_std": 0.2}
    for half in ("encoder", "decoder"):
        small |= {f"{half}_layers": 2, f"{half}_attention_heads": 4, f"{half}_ffn_dim": 64}
    config = transformers.WhisperConfig(**{} if is_full else small, pad_token_id=0)
    return transformers.WhisperForConditionalGeneration(config)


def _whisper_encoder(is_full: bool) -> nn.Module:
    return _Flat(_whisper(is_full).model.encoder, lambda model, features: (model(features).last_hidden_state,))


def _whisper_decoder(is_full: bool) -> nn.Module:
    def call(model: Any, ids: Tensor, encoded: Tensor) -> tuple[Tensor]:
        return (model(decoder_input_ids=ids, encoder_outputs=(encoded,), use_cache=True).logits,)

    return _Flat(_whisper(is_full), call)


def _lstm_tagger(is_full: bool) -> nn.Module:
    words, width = (20000, 256) if is_full else (VOCABULARY, 16)
    lstm = nn.LSTM(width, width, 2, batch_first=True, bidirectional=True)
    layers = nn.ModuleList([nn.Embedding(words, width), lstm, nn.Linear(2 * width, 17)])
    return _Flat(layers, lambda layers, ids: (layers[2](layers[1](layers[0](ids))[0]).log_softmax(-1),))


_BUILDERS = {
    "resnet50": _resnet50,
    "mobilenet_v3": _mobilenet_v3,
    "efficientnet": _efficientnet,
    "convnext": _convnext,
    "deeplab_v3": _deeplab_v3,
    "swin": _swin,
    "vit": _vit,
    "bert": _bert,
    "t5": _t5,
    "gpt2": _gpt2,
    "smollm2": _smollm2,
    "whisper_encoder": _whisper_encoder,
    "whisper_decoder": _whisper_decoder,
    "lstm_tagger": _lstm_tagger,
}


@torch.no_grad()
def network(name: str, is_full: bool, example: tuple[Tensor, ...]) -> nn.Module:
    """A model in inference mode, whose activations on inputs like `example` neither vanish nor explode."""
    torch.manual_seed(0)
    model = _BUILDERS[name](is_full).eval()
    # Vectors start as zeros or ones, which an exporter merges or drops.
    for vector in (parameter for parameter in model.parameters() if parameter.ndim == 1):
        vector += torch.randn_like(vector) / 10
    if norms := [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]:
        for norm in norms:
            norm.train().momentum = 1
        model(*example)
        for norm in norms:
            norm.running_var += norm.running_var.mean() / 50  # a channel that hardly varies would magnify rounding
    return model.eval()
