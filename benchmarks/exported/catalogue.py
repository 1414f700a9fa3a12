"""The models' names and inputs. Exporting and running may use two environments, so this needs only NumPy."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Axes = tuple[int | str, ...]  # a name stands for a free size
VOCABULARY = 200  # the fewest tokens that any model knows


class Signature(NamedTuple):
    """A model's inputs, and two settings of their free sizes. The model is exported at the second."""

    inputs: Mapping[str, Axes]
    sizes: tuple[Mapping[str, int], Mapping[str, int]]

    def feeds(self, which: int, rng: Generator) -> dict[str, NDArray]:
        """Inputs at one of the two settings. Masks pad each row but the first."""
        sizes = dict(self.sizes[which])
        sizes["total"] = sizes.get("past", 0) + sizes.get("length", 0)
        shapes = {name: [sizes.get(str(axis), axis) for axis in axes] for name, axes in self.inputs.items()}
        return {name: _draw(name, shape, rng) for name, shape in shapes.items()}


def _draw(name: str, shape: list, rng: Generator) -> NDArray:
    if name.endswith("ids"):
        return rng.integers(1, VOCABULARY, shape)
    if name.endswith("mask"):
        return (np.arange(shape[1]) < shape[1] - np.arange(shape[0])[:, None]).astype(np.int64)
    return rng.standard_normal(shape, np.float32)


def _images(first: int, second: int | None = None) -> Signature:
    """Images of a free size, or without `second` of a fixed one."""
    sides: Axes = ("height", "width") if second else (first, first)
    sizes = {"batch": 1, "height": first, "width": first}, {"batch": 2, "height": second or 0, "width": first + 32}
    return Signature({"images": ("batch", 3, *sides)}, sizes)


def _cached(layers: int, heads: int, width: int, is_full: bool) -> Signature:
    """One token after a long past, and a few after a short one."""
    cache = {f"{part}_{at}": ("batch", heads, "past", width) for at in range(layers) for part in ("key", "value")}
    sizes = {"batch": 1, "length": 1, "past": 128 if is_full else 9}, {"batch": 2, "length": 7, "past": 5}
    return Signature({"input_ids": ("batch", "length"), "attention_mask": ("batch", "total"), **cache}, sizes)


def signatures(is_full: bool) -> dict[str, Signature]:
    """Each model's signature, at full size or in its small version."""
    side, length = (224, 128) if is_full else (64, 11)
    mels, frames, width = (80, 3000, 384) if is_full else (8, 40, 32)
    text = {"input_ids": ("batch", "length"), "attention_mask": ("batch", "length")}
    lengths = {"batch": 1, "length": length, "target": length // 4}, {"batch": 3, "length": 17, "target": 6}
    return {
        **dict.fromkeys(("resnet50", "mobilenet_v3", "efficientnet", "convnext", "deeplab_v3"), _images(side, 128)),
        **dict.fromkeys(("swin", "vit"), _images(side)),
        "bert": Signature(text, lengths),
        "t5": Signature({**text, "decoder_input_ids": ("batch", "target")}, lengths),
        "gpt2": _cached(12, 12, 64, True) if is_full else _cached(2, 4, 8, False),
        "smollm2": _cached(30, 3, 64, True) if is_full else _cached(2, 2, 8, False),
        "whisper_encoder": Signature({"features": ("batch", mels, frames)}, lengths),
        "whisper_decoder": Signature(
            {"input_ids": ("batch", "target"), "encoded": ("batch", frames // 2, width)}, lengths
        ),
        "lstm_tagger": Signature({"input_ids": ("batch", "length")}, lengths),
    }


MODELS = tuple(signatures(False))
