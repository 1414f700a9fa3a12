"""What a descriptor refuses, and that each message names the argument, what was expected and what came."""

import re

import numpy as np
import pytest

import pdlib
from pdlib import ArgumentError, Attr, DTypeError, LayoutError, MemoryDesc, ShapeError
from pdlib.desc.post_ops import Binary, Eltwise, Sum

U8 = {"src": MemoryDesc((2, 3), "u8"), "weights": MemoryDesc((4, 3), "s8")}


def forward(**changes):
    return pdlib.InnerProductFwdPD(**{"src": (2, 3), "weights": (4, 3)} | changes)


def backward(hint=None, **pins):
    return pdlib.InnerProductBwdWeightsPD(hint or forward(), **pins)


REFUSALS = [
    (lambda: forward(weights=(4, 5)), ShapeError, "weights", "(4, 3)", "(4, 5)"),
    (lambda: forward(weights=(4, 3, 1)), ShapeError, "weights", "(4, 3)", "(4, 3, 1)"),
    (lambda: forward(bias=(5,)), ShapeError, "bias", "(4,)", "(5,)"),
    (lambda: forward(dst=(4, 2)), ShapeError, "dst", "(2, 4)", "(4, 2)"),
    (lambda: forward(src=(3,)), ShapeError, "src", "2 to 5 axes", "(3,)"),
    (lambda: forward(src=(1,) * 6), ShapeError, "src", "2 to 5 axes", "(1, 1, 1, 1, 1, 1)"),
    (lambda: forward(src=(-1, 3)), ShapeError, "src[0]", "integer from 0", "-1"),
    (lambda: forward(src=(2.0, 3)), ShapeError, "src[0]", "integer", "2.0"),
    (lambda: forward(src=(2**31, 3)), ShapeError, "src[0]", "2147483647", "2147483648"),
    (lambda: forward(src=(2**30, 2**30)), ShapeError, "src", "2**40 bytes", "(1073741824, 1073741824)"),
    (lambda: forward(src=(2**30, 1), weights=(2**30, 1)), ShapeError, "dst", "2**40 bytes", "(1073741824, 1073741824)"),
    (lambda: forward(src=None), ArgumentError, "src", "a shape", "None"),
    (lambda: forward(weights=True), ArgumentError, "weights", "a shape", "True"),
    (lambda: forward(src="nc"), ArgumentError, "src", "a shape", "'nc'"),
    (lambda: forward(src=np.zeros((2, 3))), DTypeError, "src", "f32", "float64"),
    (lambda: forward(weights=MemoryDesc((4, 3), "s32")), DTypeError, "weights", "f32", "s32"),
    (lambda: forward(src=MemoryDesc((2, 3), "s32")), DTypeError, "src", "f32", "s32"),
    (lambda: forward(**U8 | {"weights": MemoryDesc((4, 3), "f32")}), DTypeError, "weights", "s8", "f32"),
    (lambda: forward(dst=MemoryDesc((2, 4), "s8")), DTypeError, "dst", "f32", "s8"),
    (lambda: forward(prop_kind="backward"), ArgumentError, "prop_kind", "forward_inference", "backward"),
    (lambda: forward(attr={}), ArgumentError, "attr", "pdlib.Attr", "{}"),
    (lambda: forward(attr=Attr(scales={"bias": 0})), ArgumentError, "scales", "'weights'", "'bias'"),
    (lambda: forward(**U8, attr=Attr(scales={"weights": 4})), ArgumentError, "scales", "[0, 1, 2, 3]", "4"),
    (lambda: forward(attr=Attr(zero_points={"src": 0})), DTypeError, "src", "u8", "f32"),
    (lambda: forward(**U8, attr=Attr(zero_points={"src": 4})), ArgumentError, "zero_points", "0", "4"),
    (lambda: forward(attr=Attr(post_ops=[Binary("add", (2,), "r")])), ShapeError, "r", "(2, 4)", "(1, 2)"),
    (lambda: forward(attr=Attr(post_ops=[Binary("add", (1, 2, 4), "r")])), ShapeError, "r", "(2, 4)", "(1, 2, 4)"),
    (lambda: forward(attr=Attr(post_ops=[Binary("add", MemoryDesc((4,), "s32"), "r")])), DTypeError, "r", "f32", "s32"),
    (lambda: forward(attr=Attr(post_ops=[Binary("add", (4,), "bias")])), ArgumentError, "name", "new name", "'bias'"),
    (lambda: forward(attr=Attr(post_ops=[Binary("add", (4,))] * 2)), ArgumentError, "name", "new name", "'operand'"),
    (lambda: forward().md("bias"), ArgumentError, "name", "'src'", "'bias'"),
    (lambda: forward().pack("dst", None), ArgumentError, "name", "'weights'", "'dst'"),
    (lambda: pdlib.InnerProductBwdDataPD(None), ArgumentError, "hint", "InnerProductFwdPD", "None"),
    (lambda: backward(pdlib.ReorderPD((2, 3))), ArgumentError, "hint", "InnerProductFwdPD", "ReorderPD"),
    (lambda: backward(forward(prop_kind="forward_inference")), ArgumentError, "hint", "training", "inference"),
    (lambda: backward(forward(attr=Attr(post_ops=[Sum()]))), ArgumentError, "hint", "no post-ops", "Sum"),
    (lambda: backward(forward(**U8)), DTypeError, "src", "f32", "u8"),
    (lambda: backward(attr=Attr(post_ops=[Sum()])), ArgumentError, "attr", "no post_ops", "Sum"),
    (lambda: backward(diff_bias=(4,)), ArgumentError, "argument", "'diff_weights'", "'diff_bias'"),
    (lambda: backward(diff_dst=(3, 4)), ShapeError, "diff_dst", "(2, 4)", "(3, 4)"),
    (lambda: backward(diff_dst=MemoryDesc((2, 4), "bf16")), DTypeError, "diff_dst", "f32", "bf16"),
    (lambda: Attr(post_ops=Sum()), ArgumentError, "post_ops", "a list", "Sum"),
    (lambda: Attr(post_ops=[Sum(), Sum()]), ArgumentError, "post_ops", "one Sum", "2"),
    (lambda: Attr(post_ops=[Eltwise("relu")] * 33), ArgumentError, "post_ops", "32", "33"),
    (lambda: Attr(scales={"src": -1}), ArgumentError, "mask of src", "integer from 0", "-1"),
    (lambda: Attr(fpmath_mode="fast"), ArgumentError, "fpmath_mode", "'strict'", "'fast'"),
    (lambda: Eltwise("sigmoid"), ArgumentError, "algorithm", "'logistic'", "'sigmoid'"),
    (lambda: Eltwise("clip", 2, 1), ArgumentError, "beta", "alpha", "1.0"),
    (lambda: Eltwise("relu", float("nan")), ArgumentError, "alpha", "a number", "nan"),
    (lambda: Sum(1e39), ArgumentError, "scale", "f32", "1e+39"),
    (lambda: Binary("add", (4,), "a b"), ArgumentError, "name", "identifier", "'a b'"),
    (lambda: MemoryDesc(()), ShapeError, "shape", "1 to 12", "()"),
    (lambda: MemoryDesc((1,) * 13), ShapeError, "shape", "1 to 12", "(1, 1"),
    (lambda: MemoryDesc((2,), "float32"), DTypeError, "dtype", "f32", "float32"),
    (lambda: MemoryDesc((2, 3), "f32", "nchw"), LayoutError, "format", "2 axes", "nchw"),
    (lambda: MemoryDesc((2, 3), "f32", "aB"), LayoutError, "format", "nChw8c", "aB"),
    (lambda: MemoryDesc((2, 3), "f32", "aa"), LayoutError, "format", "nChw8c", "aa"),
    (lambda: MemoryDesc((2, 3), "f32", "ab", strides=(3, 1)), LayoutError, "format", "a tag or strides", "(3, 1)"),
    (lambda: MemoryDesc((2, 3), strides=(1,)), LayoutError, "strides", "2 integers", "(1,)"),
    (lambda: MemoryDesc((2, 3), strides=(2, 1)), LayoutError, "strides", "without overlap", "(2, 1)"),
    (lambda: MemoryDesc((2, 3), strides=(-3, 1)), LayoutError, "strides", "positive", "(-3, 1)"),
    (lambda: MemoryDesc((2, 3), strides=(0, 1)), LayoutError, "strides", "positive", "(0, 1)"),
    (lambda: MemoryDesc((2, 3), strides=(2**62, 1)), ShapeError, "shape", "2**40 bytes", str(2**62)),
    (lambda: MemoryDesc((2, 3)).plain().transposed((0, 0)), ShapeError, "axes", "once", "(0, 0)"),
]


@pytest.mark.parametrize(("call", "error", "argument", "expected", "got"), REFUSALS)
def test_refusal(call, error, argument, expected, got):
    with pytest.raises(error, match="^{}: .*{}.*got .*{}".format(*map(re.escape, (argument, expected, got)))):
        call()


def test_errors_are_also_the_builtins_that_fit():
    pairs = {ShapeError: ValueError, LayoutError: ValueError, DTypeError: TypeError}
    for error, builtin in (pairs | {pdlib.UnimplementedError: NotImplementedError}).items():
        assert issubclass(error, builtin)
        assert issubclass(error, pdlib.Error)


def test_attributes_are_values():
    def make():
        return Attr(post_ops=[Sum(np.float32(2)), Binary("add", (4,))], scales={"weights": 1, "src": 0})

    assert len({make(), make(), Attr()}) == 2
    assert make().scales == Attr(scales={"src": 0, "weights": 1}).scales
