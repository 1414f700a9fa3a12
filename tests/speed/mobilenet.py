"""timm's trained MobileNetV3, which one int8 range for each layer ruins."""

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from pdlib import nn
from pdlib.nn import functional as F

STAGES = [(1, 2, F.relu), (2, 2, F.relu), (3, 2, F.hardswish), (2, 1, F.hardswish), (3, 2, F.hardswish)]


def convolution(weights, name, norm=None, stride=1, is_depthwise=False):
    outputs, inputs, size, _ = weights[f"{name}.weight"].shape
    groups = outputs if is_depthwise else 1
    layers = {name: nn.Conv2d(inputs * groups, outputs, size, stride, size // 2, groups=groups, bias=not norm)}
    layers |= {norm: nn.BatchNorm2d(outputs)} if norm else {}
    for prefix, layer in layers.items():
        layer.load_state_dict(within(weights, prefix))
    return nn.Sequential(*layers.values())


def within(weights, prefix):
    return {
        name.removeprefix(f"{prefix}."): values for name, values in weights.items() if name.startswith(f"{prefix}.")
    }


class Block(nn.Module):
    def __init__(self, weights, stride, activation):
        expands = "conv_pwl.weight" in weights
        self.expand = convolution(weights, "conv_pw", "bn1") if expands else None
        self.depthwise = convolution(weights, "conv_dw", "bn2" if expands else "bn1", stride, True)
        self.project = convolution(weights, *(("conv_pwl", "bn3") if expands else ("conv_pw", "bn2")))
        self.gate, self.activation = None, activation
        if "se.conv_reduce.weight" in weights:
            self.gate = nn.Sequential(
                convolution(weights, "se.conv_reduce"), nn.ReLU(), convolution(weights, "se.conv_expand")
            )

    def forward(self, x):
        y = self.activation(self.depthwise(self.activation(self.expand(x)) if self.expand else x))
        y = self.project(y * F.hardsigmoid(self.gate(F.adaptive_avg_pool2d(y, 1))) if self.gate else y)
        return x + y if x.shape[1] == y.shape[1] and self.expand else y


def pretrained():
    weights = load_file(hf_hub_download("timm/mobilenetv3_small_100.lamb_in1k", "model.safetensors"))
    blocks = [
        Block(within(weights, f"blocks.{stage}.{number}"), 1 if number else stride, activation)
        for stage, (count, stride, activation) in enumerate(STAGES)
        for number in range(count)
    ]
    classifier = nn.Linear(1024, 1000)
    classifier.load_state_dict(within(weights, "classifier"))
    return nn.Sequential(
        *(convolution(weights, "conv_stem", "bn1", 2), nn.Hardswish(), *blocks),
        *(convolution(weights, "blocks.5.0.conv", "blocks.5.0.bn1"), nn.Hardswish(), nn.AdaptiveAvgPool2d(1)),
        *(convolution(weights, "conv_head"), nn.Hardswish(), nn.Flatten(), classifier),
    )
