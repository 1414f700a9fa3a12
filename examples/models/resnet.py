"""ResNet-18, with the keys of timm's and torchvision's checkpoints."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from pdlib import nn
from pdlib.nn import functional as F

if TYPE_CHECKING:
    from PIL.Image import Image

REPOSITORY = "timm/resnet18.a1_in1k"


class Block(nn.Module):
    """Two 3x3 convolutions and a shortcut around them."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: Any) -> Any:
        y = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class ResNet18(nn.Module):
    """From images (N, 3, H, W) to the logits of ImageNet's 1,000 classes."""

    def __init__(self) -> None:
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128, 2), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256, 2), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512, 2), Block(512, 512))
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Any) -> Any:
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(F.flatten(F.adaptive_avg_pool2d(x, 1), 1))


def pretrained() -> ResNet18:
    """The trained network. The first call downloads 47 MB."""
    from huggingface_hub import hf_hub_download

    model = ResNet18()
    model.load_state_dict(load_file(hf_hub_download(REPOSITORY, "model.safetensors")), assign=True)
    return model


def preprocess(image: "Image") -> NDArray[np.float32]:
    """The middle 95% of the shorter side, as a normalised array (3, 224, 224)."""
    (width, height), side = image.size, 0.95 * min(image.size)
    middle = (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2
    pixels = np.asarray(image.convert("RGB").resize((224, 224), box=middle)) / 255
    return ((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1).astype(np.float32, order="C")
