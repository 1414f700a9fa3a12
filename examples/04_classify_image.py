"""Classify photos with a pretrained ResNet-18. Name image files, or get the two that ship with scikit-learn."""

import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from models import resnet
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

from pdlib import nn


def class_names() -> dict[str, str]:
    """timm's checkpoint has no names for ImageNet's classes, so they come from another model's configuration."""
    configuration = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())
    return dict(configuration["id2label"])


def main(paths: list[str]) -> None:
    images = np.stack([resnet.preprocess(ImageOps.exif_transpose(Image.open(path))) for path in paths])
    model, names = resnet.pretrained(), class_names()
    for path, probabilities in zip(paths, nn.functional.softmax(model(images), 1), strict=True):
        print(Path(path).name)
        for index in probabilities.argsort()[::-1][:3]:
            print(f"  {probabilities[index]:6.1%}  {names[str(index)]}")


if __name__ == "__main__":
    main(sys.argv[1:] or load_sample_images().filenames)
