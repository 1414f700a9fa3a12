"""Bad input gives a pdlib error that names the argument, what was expected and what came."""

import re

import numpy as np
import pytest

import pdlib
from pdlib import nn
from tests.nn.test_layers import LAYERS, build

# The call, the argument that the error starts with, and what it must say came.
CASES = [
    ("Linear(-1, 2)", "in_features", "-1"),
    ("Linear(2, 2.5)", "out_features", "2.5"),
    ("Linear(2, 2, 'cpu')", "bias", "'cpu'"),
    ("Linear(2, 3)(ones(4, 3))", "input", "(4, 3)"),
    ("Linear(2, 3)(1.0)", "input", "()"),
    ("F.linear(ones(2), ones(3, 2), ones(2))", "bias", "(2,)"),
    ("F.linear(ones(2), None)", "weight", "None"),
    ("F.linear(ones(2), 'w')", "weight", "str"),
    ("Conv2d(2, 2, 3, stride=0)", "stride", "0"),
    ("Conv2d(2, 2, 3, groups=0)", "groups", "0"),
    ("Conv2d(2, 3, 3, groups=2)", "groups", "2"),
    ("Conv2d(2, 2, (3, 3, 3))", "kernel_size", "(3, 3, 3)"),
    ("Conv2d(2, 2, 3, padding=-1)", "padding", "-1"),
    ("Conv2d(2, 2, 3, padding='full')", "padding", "'full'"),
    ("Conv2d(2, 2, 3, padding_mode='edge')", "padding_mode", "'edge'"),
    ("Conv2d(2, 2, 3)(ones(1, 3, 5, 5))", "input", "(1, 3, 5, 5)"),
    ("Conv1d(1, 1, 1, padding=2, padding_mode='reflect')(ones(1, 1, 0))", "input", "(1, 1, 0)"),
    ("Conv2d(2, 2, 3)(ones(5, 5))", "input", "(5, 5)"),
    ("Conv2d(2, 2, 3)(ones(1, 2, 2, 5))", "input", "(2, 5)"),
    ("F.conv1d(ones(1, 2, 5), ones(2, 2, 1), stride=0)", "stride", "0"),
    ("F.conv1d(ones(1, 2, 5), ones(2, 2, 1), dilation=0)", "dilation", "0"),
    ("ConvTranspose1d(2, 2, 3, output_padding=-1)", "output_padding", "-1"),
    ("ConvTranspose1d(2, 2, 3)(ones(1, 3, 4))", "input", "(1, 3, 4)"),
    ("MaxPool2d(0)", "kernel_size", "0"),
    ("MaxPool2d(2, 0)", "stride", "0"),
    ("MaxPool1d(2, dilation=0)(ones(1, 4))", "dilation", "0"),
    ("MaxPool1d(2, padding=2)(ones(1, 4))", "padding", "2"),
    ("AvgPool1d(5)(ones(1, 1, 4))", "input", "(4,)"),
    ("AvgPool1d(2, divisor_override=0)(ones(1, 4))", "divisor_override", "0"),
    ("AdaptiveAvgPool2d((1, 2, 3))(ones(1, 4, 4))", "output_size", "(1, 2, 3)"),
    ("AdaptiveAvgPool1d(1)(ones(1, 2, 0))", "input", "(1, 2, 0)"),
    ("BatchNorm2d(3, eps=-1)", "eps", "-1"),
    ("BatchNorm2d(3)(ones(2, 4, 2, 2))", "input", "(2, 4, 2, 2)"),
    ("BatchNorm1d(3).vjp(ones(1, 3))", "input", "(1, 3)"),
    ("F.batch_norm(ones(2, 3), ones(3))", "running_mean", "one of them"),
    ("F.batch_norm(ones(2, 3), ones(3), ones(4))", "running_var", "(4,)"),
    ("LayerNorm(-1)", "normalized_shape[0]", "-1"),
    ("LayerNorm(3)(ones(3, 2))", "input", "(3, 2)"),
    ("F.layer_norm(ones(2, 3), (2, 3), ones(3, 2))", "weight", "(3, 2)"),
    ("GroupNorm(2, 3)", "num_groups", "2"),
    ("GroupNorm(2, 4)(ones(1, 6, 2))", "input", "(1, 6, 2)"),
    ("F.group_norm(ones(1, 3, 2), 2)", "num_groups", "2"),
    ("LocalResponseNorm(0)", "size", "0"),
    ("LocalResponseNorm(3)(ones(2, 3))", "input", "(2, 3)"),
    ("LeakyReLU('a').vjp(ones(2))", "negative_slope", "'a'"),
    ("ELU(None)(ones(2))", "alpha", "None"),
    ("Hardtanh(1, 0)(ones(2))", "max_val", "0"),
    ("GELU('fast')(ones(2))", "approximate", "'fast'"),
    ("Softplus(0)(ones(2))", "beta", "0"),
    ("Softplus(1, None)(ones(2))", "threshold", "None"),
    ("PReLU(3)(ones(2, 4))", "weight", "(3,)"),
    ("Softmax(2)(ones(2, 2))", "dim", "2"),
    ("Flatten(2, 1)(ones(2, 2, 2))", "end_dim", "1"),
    ("Dropout(1.5)", "p", "1.5"),
    ("Embedding(3, 2, 3)", "padding_idx", "3"),
    ("Embedding(3, 2)([3])", "input", "3"),
    ("Embedding(3, 2)([-1])", "input", "-1"),
    ("Embedding(3, 2)([0.5])", "input", "0.5"),
    ("RNN(2, 2, nonlinearity='elu')", "nonlinearity", "'elu'"),
    ("GRU(2, 0)", "hidden_size", "0"),
    ("GRU(4, 2)(ones(3, 2, 5))", "input", "(3, 2, 5)"),
    ("GRU(4, 2)(ones(3, 2, 4), ones(1, 3, 2))", "hx", "(1, 3, 2)"),
    ("GRU(4, 2)(ones(3, 2, 4), (ones(1, 2, 2),) * 2)", "hx", "2"),
    ("GRU(4, 2)(ones(3, 2, 4), lengths=[1])", "lengths", "(1,)"),
    ("GRU(4, 2)(ones(3, 2, 4), lengths=[1, 4])", "lengths", "4"),
    ("GRU(4, 2)(ones(3, 2, 4), lengths=[0, 1])", "lengths", "0"),
    ("LSTM(2, 2, proj_size=2)", "proj_size", "2"),
    ("LSTM(4, 2)(ones(3, 2, 4), ones(1, 2, 2))", "hx", "1"),
    ("LSTM(4, 2)(ones(3, 2, 4), 0)", "hx", "1"),
    ("F.scaled_dot_product_attention(ones(2, 3), ones(2, 4), ones(2, 4))", "key", "(2, 4)"),
    ("F.scaled_dot_product_attention(ones(2, 3), ones(2, 3), ones(4, 3))", "value", "(4, 3)"),
    ("F.scaled_dot_product_attention(*[ones(2, 3)] * 3, ones(3, 3))", "attn_mask", "(3, 3)"),
    ("F.cross_entropy(ones(2, 3), [0, 3])", "target", "3"),
    ("F.cross_entropy(ones(2, 3), [0])", "target", "(1,)"),
    ("F.mse_loss(ones(2, 1), ones(2))", "target", "(2,)"),
    ("F.mse_loss(ones(2), ones(2), reduction='max')", "reduction", "'max'"),
    ("F.binary_cross_entropy([2.5], [1])", "input", "2.5"),
    ("F.cross_entropy(ones(2, 3), [0, 0.5])", "target", "0.5"),
    ("F.cross_entropy(ones(2, 3), [0, -1])", "target", "-1"),
    ("F.cross_entropy(ones(2, 3), [0, 1], ones(2))", "weight", "(2,)"),
    ("F.pad(ones(2), (1,))", "pad", "(1,)"),
    ("F.pad(ones(2), (1, 0.5))", "pad", "0.5"),
    ("F.pad(ones(2), (-2, -1))", "pad", "3"),
    ("F.pad(ones(2), (1, 1), 'edge')", "mode", "'edge'"),
    ("F.interpolate(ones(1, 1, 2))", "size", "None"),
    ("F.interpolate(ones(1, 1, 2), (2, 2))", "size", "(2, 2)"),
    ("F.interpolate(ones(1, 1, 2), scale_factor=0.1)", "scale_factor", "0.1"),
    ("F.interpolate(ones(1, 1, 2), 3, mode='bilinear')", "input", "(1, 1, 2)"),
    ("F.interpolate(ones(1, 1, 2), 3, align_corners=True)", "align_corners", "True"),
    ("F.batch_norm(ones(2, 3), None, None, None, None, 1e-5)", "training", "1e-05"),
    ("F.batch_norm(ones(2, 3), ones(3), ones(3), training=True)", "running_mean", "another array"),
    ("InstanceNorm1d(3, affine=True)(ones(1, 2, 4))", "weight", "(3,)"),
    ("RMSNorm(3)(ones(3, 2))", "input", "(3, 2)"),
    ("MultiheadAttention(8, 3)", "num_heads", "3"),
    ("MultiheadAttention(2, 1)(*[ones(3, 2)] * 3, ones(4))", "key_padding_mask", "(4,)"),
    ("MultiheadAttention(2, 1)(*[ones(3, 2)] * 3, [0, 1, 1])", "key_padding_mask", "integers"),
    ("MultiheadAttention(2, 1)(ones(3, 2), ones(3, 2), ones(4, 2))", "key", "(4, 2)"),
    ("init.zeros_(Linear(2, 2).weight.data)", "tensor", "read-only"),
    ("init.xavier_normal_(Linear(2, 2).bias)", "tensor", "(2,)"),
    ("ReLU().register_buffer('a.b', [1])", "name", "'a.b'"),
    ("optim.SGD(ReLU(), param_groups=[{'params': ['no']}])", "params", "'no'"),
    ("optim.SGD(Linear(1, 1), param_groups=[{'params': 'bias'}] * 2)", "param_groups", "'bias'"),
    ("Sequential(ReLU)", "modules", "ReLU"),
    ("Sequential({'a.b': ReLU()})", "modules", "'a.b'"),
    ("ModuleList(ReLU())", "modules", "ReLU"),
    ("optim.SGD(ReLU().parameters())", "model", "generator"),
    ("optim.SGD(ReLU(), -1)", "lr", "-1"),
    ("setattr(optim.SGD(ReLU()), 'lr', float('nan'))", "lr", "nan"),
    ("optim.Adam(ReLU(), betas=(0.9, 1))", "betas", "1"),
]


@pytest.mark.parametrize(("call", "argument", "came"), CASES, ids=[case[0] for case in CASES])
def test_bad_arguments(call, argument, came):
    with pytest.raises(pdlib.Error, match=f"^{re.escape(argument)}: expected .*got .*{re.escape(came)}") as caught:
        eval(call, vars(nn) | {"F": nn.functional, "ones": lambda *shape: np.ones(shape)})
    assert isinstance(caught.value, ValueError | TypeError)


@pytest.mark.parametrize("source", [*(source for source in LAYERS if source != "Identity()"), "LSTM(2, 2)"])
def test_input_that_is_not_numbers(source):
    for bad in ("text", None, [1j], [[1], []]):
        with pytest.raises(pdlib.Error, match=r"^input: expected an array"):
            build(source)(bad)


def test_an_error_names_the_layer():
    with pytest.raises(pdlib.ShapeError) as caught:
        nn.Sequential(nn.ReLU(), nn.Sequential({"head": nn.Linear(3, 2)}))(np.ones(4))
    assert caught.value.__notes__ == ["in the layer '1.head', a Linear"]


def test_empty_batches_cannot_calibrate():
    with pytest.raises(pdlib.ArgumentError, match=r"^samples: expected at least one batch"):
        pdlib.quantize(nn.Linear(3, 2), np.ones((0, 3)))
