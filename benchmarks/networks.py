"""Well-known networks, written once for `pdlib.nn` and `torch.nn`. `NETWORKS[name].build(nn)` makes one."""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from pdlib.desc.dtypes import Array

CLASSES = 1000


@cache
def _module_class(nn: ModuleType) -> type:
    class Composite(nn.Module):
        def forward(self, *inputs: Any) -> Any:
            return self.function(self, *inputs)

    return Composite


def module(nn: ModuleType, forward: Callable[..., Any], **parts: Any) -> Any:
    """A module of either `nn` that has `parts` as attributes, and computes `forward(self, *inputs)`."""
    made = _module_class(nn)()
    for name, part in (parts | {"function": forward}).items():
        setattr(made, name, part)
    return made


def _arrays(nn: ModuleType) -> Any:
    """NumPy or PyTorch, whichever goes with `nn`."""
    return __import__("torch") if nn.__name__ == "torch.nn" else np


def _parameter(nn: ModuleType, *shape: int) -> Any:
    return nn.Parameter(_arrays(nn).zeros(shape))


def _residual(nn: ModuleType, *layers: Any) -> Any:
    return module(nn, lambda self, x: self.body(x) + x, body=nn.Sequential(*layers))


def _conv_norm(nn: ModuleType, inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1) -> Any:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def _pooled(nn: ModuleType) -> Any:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _bottleneck(nn: ModuleType, inputs: int, width: int, stride: int) -> Any:
    body = [_conv_norm(nn, inputs, width), nn.ReLU(), _conv_norm(nn, width, width, 3, stride), nn.ReLU()]
    return module(
        nn,
        lambda self, x: self.relu(self.body(x) + self.shortcut(x)),
        body=nn.Sequential(*body, _conv_norm(nn, width, 4 * width)),
        shortcut=nn.Identity() if inputs == 4 * width else _conv_norm(nn, inputs, 4 * width, 1, stride),
        relu=nn.ReLU(),
    )


def resnet50(nn: ModuleType) -> Any:
    """ResNet-50, with the stride on the 3x3 convolutions."""
    layers, inputs = [_conv_norm(nn, 3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, count, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for index in range(count):
            layers.append(_bottleneck(nn, inputs, width, 1 if index else stride))
            inputs = 4 * width
    return nn.Sequential(*layers, _pooled(nn), nn.Linear(inputs, CLASSES))


def _squeeze_excite(nn: ModuleType, channels: int, squeezed: int, activation: Any, gate: Any) -> Any:
    layers = nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, squeezed, 1), activation, nn.Conv2d(squeezed, channels, 1)
    return module(nn, lambda self, x: x * self.scale(x), scale=nn.Sequential(*layers, gate))


def _inverted(nn: ModuleType, channels: tuple[int, int, int], size: int, stride: int, act: type, excite: Any) -> Any:
    """Widen, convolve each channel, excite, and narrow again."""
    inputs, wide, outputs = channels
    layers = [] if wide == inputs else [_conv_norm(nn, inputs, wide), act()]
    layers += [_conv_norm(nn, wide, wide, size, stride, groups=wide), act(), excite, _conv_norm(nn, wide, outputs)]
    return _residual(nn, *layers) if stride == 1 and inputs == outputs else nn.Sequential(*layers)


def mobilenet_v3_small(nn: ModuleType) -> Any:
    """MobileNetV3-small."""
    blocks = [  # the kernel, the stride, and the wide, squeezed and output channels
        *[(3, 2, 16, 8, 16), (3, 2, 72, 0, 24), (3, 1, 88, 0, 24), (5, 2, 96, 24, 40), (5, 1, 240, 64, 40)],
        *[(5, 1, 240, 64, 40), (5, 1, 120, 32, 48), (5, 1, 144, 40, 48), (5, 2, 288, 72, 96)],
        *[(5, 1, 576, 144, 96)] * 2,
    ]
    layers, inputs = [_conv_norm(nn, 3, 16, 3, 2), nn.Hardswish()], 16
    for index, (size, stride, wide, squeezed, outputs) in enumerate(blocks):
        excite = _squeeze_excite(nn, wide, squeezed, nn.ReLU(), nn.Hardsigmoid()) if squeezed else nn.Identity()
        activation = nn.ReLU if index < 3 else nn.Hardswish
        layers.append(_inverted(nn, (inputs, wide, outputs), size, stride, activation, excite))
        inputs = outputs
    layers += [_conv_norm(nn, inputs, 576), nn.Hardswish(), _pooled(nn)]
    return nn.Sequential(*layers, nn.Linear(576, 1024), nn.Hardswish(), nn.Linear(1024, CLASSES))


def efficientnet_b0(nn: ModuleType) -> Any:
    """EfficientNet-B0."""
    # The kernel, the first stride, the output channels and the number of blocks.
    stages = [(3, 1, 16, 1), (3, 2, 24, 2), (5, 2, 40, 2), (3, 2, 80, 3), (5, 1, 112, 3), (5, 2, 192, 4)]
    layers, inputs, widening = [_conv_norm(nn, 3, 32, 3, 2), nn.SiLU()], 32, 1
    for size, stride, outputs, count in (*stages, (3, 1, 320, 1)):
        for index in range(count):
            wide = inputs * widening
            excite = _squeeze_excite(nn, wide, inputs // 4, nn.SiLU(), nn.Sigmoid())
            layers.append(_inverted(nn, (inputs, wide, outputs), size, 1 if index else stride, nn.SiLU, excite))
            inputs, widening = outputs, 6
    return nn.Sequential(*layers, _conv_norm(nn, inputs, 1280), nn.SiLU(), _pooled(nn), nn.Linear(1280, CLASSES))


def _perceptron(nn: ModuleType, width: int) -> list[Any]:
    return [nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)]


def _on_pixels(nn: ModuleType, *layers: Any) -> Any:
    """`layers` on the channels of each pixel."""
    permute = getattr(_arrays(nn), "permute", np.transpose)
    body = nn.Sequential(*layers)
    return module(nn, lambda self, x: permute(self.body(permute(x, (0, 2, 3, 1))), (0, 3, 1, 2)), body=body)


def convnext_tiny(nn: ModuleType) -> Any:
    """ConvNeXt-tiny."""
    layers = [nn.Conv2d(3, 96, 4, 4), _on_pixels(nn, nn.LayerNorm(96, 1e-6))]
    for width, count in ((96, 3), (192, 3), (384, 9), (768, 3)):
        if width > 96:
            layers += [_on_pixels(nn, nn.LayerNorm(width // 2, 1e-6)), nn.Conv2d(width // 2, width, 2, 2)]
        for _ in range(count):
            scale = module(nn, lambda self, x: x * self.gamma, gamma=_parameter(nn, width))
            mix = _on_pixels(nn, nn.LayerNorm(width, 1e-6), *_perceptron(nn, width), scale)
            layers.append(_residual(nn, nn.Conv2d(width, width, 7, padding=3, groups=width), mix))
    return nn.Sequential(*layers, _pooled(nn), nn.LayerNorm(768, 1e-6), nn.Linear(768, CLASSES))


def _self_attention(nn: ModuleType, width: int, heads: int) -> Any:
    def forward(self: Any, x: Any) -> Any:
        parts = self.query(x), self.key(x), self.value(x)
        split = [part.reshape(*x.shape[:2], heads, width // heads).swapaxes(1, 2) for part in parts]
        return self.out(nn.functional.scaled_dot_product_attention(*split).swapaxes(1, 2).reshape(x.shape))

    return module(nn, forward, **{name: nn.Linear(width, width) for name in ("query", "key", "value", "out")})


def _encoder(nn: ModuleType, width: int, heads: int, depth: int) -> Any:
    """Transformer layers that normalise first."""
    layers = []
    for _ in range(depth):
        layers.append(_residual(nn, nn.LayerNorm(width), _self_attention(nn, width, heads)))
        layers.append(_residual(nn, nn.LayerNorm(width), *_perceptron(nn, width)))
    return nn.Sequential(*layers, nn.LayerNorm(width))


def vit_b16(nn: ModuleType) -> Any:
    """ViT-B/16, for 224-pixel images."""

    def forward(self: Any, images: Any) -> Any:
        patches = self.patches(images).reshape(images.shape[0], 768, -1).swapaxes(1, 2)
        first = 0 * patches[:, :1] + self.class_token  # a broadcast that earlier releases trace too
        return self.head(self.encoder(_arrays(nn).concatenate([first, patches], 1) + self.positions)[:, 0])

    learned = {"class_token": _parameter(nn, 1, 1, 768), "positions": _parameter(nn, 1, 197, 768)}
    layers = {"patches": nn.Conv2d(3, 768, 16, 16), "encoder": _encoder(nn, 768, 12, 12)}
    return module(nn, forward, **learned, **layers, head=nn.Linear(768, CLASSES))


def _embeddings(nn: ModuleType, words: int, width: int, longest: int) -> Any:
    parts = {"words": nn.Embedding(words, width), "positions": _parameter(nn, longest, width)}
    return module(nn, lambda self, ids: self.words(ids) + self.positions[: ids.shape[1]], **parts)


def minilm(nn: ModuleType) -> Any:
    """MiniLM-L6, from token ids without padding to hidden states."""
    layers = [_embeddings(nn, 30522, 384, 512), nn.LayerNorm(384)]
    for _ in range(6):
        layers += [_residual(nn, _self_attention(nn, 384, 12)), nn.LayerNorm(384)]
        layers += [_residual(nn, *_perceptron(nn, 384)), nn.LayerNorm(384)]
    return nn.Sequential(*layers)


def small_transformer(nn: ModuleType) -> Any:
    """Sorts up to 128 tokens, from 1,000 words, into ten classes."""
    mean = module(nn, lambda _, x: x.mean(1))
    return nn.Sequential(_embeddings(nn, 1000, 128, 128), _encoder(nn, 128, 4, 2), mean, nn.Linear(128, 10))


def _image(rng: Generator) -> Array:
    return rng.standard_normal((1, 3, 224, 224), np.float32)


class Network(NamedTuple):
    """A definition, the operations that its products take, and the input that those are counted on."""

    build: Callable[[ModuleType], Any]
    flops: float
    draw_input: Callable[[Generator], Array] = _image


NETWORKS = {
    "minilm": Network(minilm, 2.87e9, lambda rng: rng.integers(0, 30000, (1, 128))),
    "vit_b16": Network(vit_b16, 35.1e9),
    "resnet50": Network(resnet50, 8.18e9),
    "convnext_tiny": Network(convnext_tiny, 8.91e9),
    "mobilenet_v3_small": Network(mobilenet_v3_small, 0.113e9),
    "efficientnet_b0": Network(efficientnet_b0, 0.772e9),
}
