"""The layers' computations as functions, with PyTorch's arguments. They take traced values or plain arrays."""

from pdlib.nn.functional import windows
from pdlib.nn.functional.activations import (
    detach,
    dropout,
    elu,
    gelu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_softmax,
    mish,
    prelu,
    rand_like,
    randn_like,
    relu,
    relu6,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from pdlib.nn.functional.dense import embedding, flatten, linear, scaled_dot_product_attention
from pdlib.nn.functional.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    l1_loss,
    mse_loss,
)
from pdlib.nn.functional.norms import (
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    normalize,
    rms_norm,
)
from pdlib.nn.functional.resizing import interpolate, pad
from pdlib.nn.functional.wrapping import in_each_rank

conv1d, conv2d, conv3d = in_each_rank(windows.conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = in_each_rank(windows.conv_transpose)
max_pool1d, max_pool2d, max_pool3d = in_each_rank(windows.max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = in_each_rank(windows.avg_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = in_each_rank(windows.adaptive_avg_pool)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cross_entropy",
    "detach",
    "dropout",
    "elu",
    "embedding",
    "flatten",
    "gelu",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "instance_norm",
    "interpolate",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "local_response_norm",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mish",
    "mse_loss",
    "normalize",
    "pad",
    "prelu",
    "rand_like",
    "randn_like",
    "relu",
    "relu6",
    "rms_norm",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]
