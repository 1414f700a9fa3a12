"""Edges that several kinds share: empty tensors, axes of size one, and requests that have to be refused."""

import numpy as np
import pytest

import pdlib
from pdlib import ArgumentError, Attr, DTypeError, MemoryDesc, ShapeError, post_ops
from tests.kinds import cases, harness
from tests.kinds.support import results, zeros

IMAGE, WEIGHTS = (2, 6, 5, 5), (4, 6, 3, 3)


@pytest.mark.parametrize(
    "describe",
    [
        lambda src: pdlib.ConvolutionFwdPD(src, WEIGHTS, True),
        lambda src: pdlib.DeconvolutionFwdPD(src, WEIGHTS, True, strides=2, output_padding=1),
        lambda src: pdlib.PoolingFwdPD(src, kernel=2),
        lambda src: pdlib.PoolingFwdPD(src, kernel=2, dilations=2),
        lambda src: pdlib.LrnFwdPD(src, local_size=4),
        lambda src: pdlib.BatchNormFwdPD(src, scale=True, shift=True, fuse_relu=True),
        lambda src: pdlib.LayerNormFwdPD(src, scale=True, shift=True),
        lambda src: pdlib.GroupNormFwdPD(src, scale=True, shift=True, groups=2),
        lambda src: pdlib.EltwiseFwdPD(src, algorithm="exp"),
        lambda src: pdlib.SoftmaxFwdPD(src),
        lambda src: pdlib.PreluFwdPD(src, (6, 1, 1)),
        lambda src: pdlib.ResamplingFwdPD(src, (0, 6, 7, 7)),
        lambda src: pdlib.ShuffleFwdPD(src, group_size=2),
        lambda src: pdlib.MatmulPD(src, (5, 3), True),
        lambda src: pdlib.BinaryPD(src, (5,), algorithm="add"),
        lambda src: pdlib.ReductionPD(src, algorithm="max", axis=1),
        lambda src: pdlib.ConcatPD([src, src], axis=1),
        lambda src: pdlib.SumPD([src, src]),
    ],
)
def test_an_empty_batch_gives_an_empty_result_and_zero_gradients(describe):
    forward = describe((0, *IMAGE[1:]))
    assert forward.md("dst").shape[0] == 0
    backward_classes = cases.Case(type(forward).__name__.removesuffix("FwdPD"), None, {}).backward_classes
    for pd in [forward, *(backward_class(forward) for backward_class in backward_classes)]:
        for kernel in [pd, *pd.alternatives()]:
            for outputs in harness.run(kernel, zeros(kernel.inputs)):
                assert not any(np.any(memory) for memory in outputs.values())


@pytest.mark.parametrize(
    ("pd_class", "src", "weights"),
    [(pdlib.MatmulPD, (3, 0), (0, 3)), (pdlib.ConvolutionFwdPD, (1, 0, 3), (1, 0, 1))],
)
def test_a_product_of_nothing_keeps_its_bias_and_post_ops(pd_class, src, weights):
    pd = pd_class(src, weights, True, attr=Attr(post_ops=[post_ops.Eltwise("linear", 2, 1)]))
    for outputs in harness.run(pd, zeros(pd.inputs) | {"bias": np.full(pd.md("bias").shape, 3, np.float32)}):
        assert set(np.ravel(outputs["dst"])) == {7}


@pytest.mark.parametrize(
    ("describe", "message"),
    [
        (lambda: pdlib.ConvolutionFwdPD(IMAGE, WEIGHTS, strides=0), "strides: .* got 0"),
        (lambda: pdlib.ConvolutionFwdPD(IMAGE, WEIGHTS, strides=(1, 1, 1)), "strides: .* 2 spatial axes"),
        (lambda: pdlib.ConvolutionFwdPD(IMAGE, WEIGHTS, dilations=0), "dilations: .* got 0"),
        (lambda: pdlib.ConvolutionFwdPD(IMAGE, WEIGHTS, dilations=3), r"spans \(7, 7\) .* padded to \(5, 5\)"),
        (lambda: pdlib.ConvolutionFwdPD(IMAGE, WEIGHTS, padding=-1), "padding: .* got -1"),
        (lambda: pdlib.ConvolutionFwdPD(IMAGE, WEIGHTS, padding=[(1, 2, 3), 1]), "padding: .* pair"),
        (lambda: pdlib.ConvolutionFwdPD(IMAGE, WEIGHTS, groups=0), "groups: .* got 0"),
        (lambda: pdlib.ConvolutionFwdPD(IMAGE, WEIGHTS, groups=4), "6 input channels, got 4"),
        (lambda: pdlib.ConvolutionFwdPD(IMAGE, (4, 2, 3, 3), groups=3), "4 output channels, got 3"),
        (lambda: pdlib.ConvolutionFwdPD(IMAGE, (4, 5, 3, 3)), r"weights: expected shape \(4, 6, 3, 3\)"),
        (lambda: pdlib.ConvolutionFwdPD(IMAGE, (4, 6, 3)), "weights: expected 4 to 5 axes"),
        (lambda: pdlib.ConvolutionFwdPD(IMAGE, WEIGHTS, dst=(2, 4, 5, 5)), r"dst: expected shape \(2, 4, 3, 3\)"),
        (lambda: pdlib.DeconvolutionFwdPD(IMAGE, WEIGHTS, strides=2, output_padding=2), "output_padding: "),
        (lambda: pdlib.DeconvolutionFwdPD(IMAGE, WEIGHTS, padding=4), "padding: .* at least 1"),
        (lambda: pdlib.PoolingFwdPD(IMAGE, kernel=0), "kernel: .* got 0"),
        (lambda: pdlib.PoolingFwdPD(IMAGE, kernel=2, padding=2), r"padding: .* extent \(2, 2\)"),
        (lambda: pdlib.PoolingFwdPD(IMAGE, kernel=3, dilations=3), r"spans \(7, 7\)"),
        (lambda: pdlib.PoolingFwdPD((1, 1, 2**32), kernel=1), r"src\[2\]: "),
        (lambda: pdlib.PoolingFwdPD((2, 6), kernel=1), "src: expected 3 to 5 axes"),
        (lambda: pdlib.LrnFwdPD(IMAGE, local_size=0), "local_size: .* got 0"),
        (lambda: pdlib.BatchNormFwdPD(IMAGE, scale=(5,)), r"scale: expected shape \(6,\)"),
        (lambda: pdlib.GroupNormFwdPD(IMAGE, groups=4), "6 channels, got 4"),
        (lambda: pdlib.MatmulPD((2, 3), (4, 5)), "weights: expected 3 rows"),
        (lambda: pdlib.MatmulPD((2, 2, 3), (3, 3, 5)), "weights: .* broadcast"),
        (lambda: pdlib.MatmulPD((2, 3), (3, 5), (2,)), "bias: .* broadcasts"),
        (lambda: pdlib.BinaryPD((2, 3), (2,), algorithm="add"), "src_1: .* broadcast"),
        (lambda: pdlib.SoftmaxFwdPD(IMAGE, axis=4), "axis: .* got 4"),
        (lambda: pdlib.PreluFwdPD(IMAGE, (6,)), "weights: .* broadcasts"),
        (lambda: pdlib.ReductionPD((2, 0), algorithm="max"), "src: expected elements"),
        (lambda: pdlib.ResamplingFwdPD(IMAGE, (2, 7, 3, 3)), r"dst: expected shape \(2, 6, 3, 3\)"),
        (lambda: pdlib.ShuffleFwdPD(IMAGE, group_size=4), "divisor of 6 .* got 4"),
        (lambda: pdlib.ConcatPD([(2, 3), (2, 4)]), r"src_1: expected shape \(2, 3\)"),
        (lambda: pdlib.SumPD([(2, 3), (3,)]), r"src_1: expected shape \(2, 3\)"),
    ],
)
def test_bad_geometry_shows_the_numbers(describe, message):
    with pytest.raises(ShapeError, match=message):
        describe()


@pytest.mark.parametrize(
    ("describe", "error", "message"),
    [
        (lambda: pdlib.ConvolutionFwdPD(IMAGE, WEIGHTS, padding="full"), ArgumentError, "padding: .* 'same'"),
        (lambda: pdlib.PoolingFwdPD(IMAGE, kernel=2, algorithm="avg"), ArgumentError, "algorithm: .* got 'avg'"),
        (lambda: pdlib.EltwiseFwdPD(IMAGE, algorithm="clip", alpha=2), ArgumentError, "beta: "),
        (lambda: pdlib.BatchNormFwdPD(IMAGE, epsilon=-1), ArgumentError, "epsilon: "),
        (lambda: pdlib.ConcatPD([]), ArgumentError, "srcs: "),
        (lambda: pdlib.SumPD([IMAGE], scales=[1, 2]), ArgumentError, "scales: "),
        (lambda: pdlib.BinaryPD(MemoryDesc((2,), "s32"), (2,), algorithm="add"), DTypeError, "src_0: .* got s32"),
        (lambda: pdlib.BinaryPD(np.zeros(2), (2,), algorithm="add"), DTypeError, "src_0: .* got .*float64"),
    ],
)
def test_bad_options_are_named(describe, error, message):
    with pytest.raises(error, match=message):
        describe()


def test_a_workspace_of_another_descriptor_is_refused():
    mine, other = (pdlib.PoolingFwdPD(IMAGE, kernel=kernel, dilations=2) for kernel in [(2, 2), (2, 1)])
    workspace = other.create_primitive().execute(**zeros(other.inputs))["workspace"]
    with pytest.raises(pdlib.LayoutError, match="workspace: "):
        pdlib.PoolingBwdPD(mine).create_primitive().execute(diff_dst=zeros(mine.outputs)["dst"], workspace=workspace)


@pytest.mark.parametrize(
    "describe",
    [
        lambda src: pdlib.ConvolutionFwdPD(src, (16, 16, 1, 1)),
        lambda src: pdlib.PoolingFwdPD(src, kernel=1),
        lambda src: pdlib.BatchNormFwdPD(src),
    ],
)
def test_strides_of_single_axes_do_not_change_the_kernel(describe):
    odd, dense = MemoryDesc((1, 16, 1, 1), strides=(16, 1, 16, 16)), MemoryDesc((1, 16, 1, 1), "f32", "nchw")
    assert describe(odd).impl == describe(dense).impl


@pytest.mark.parametrize(
    ("pd_class", "src", "weights"), [(pdlib.MatmulPD, (1, 2), (2, 1)), (pdlib.ConvolutionFwdPD, (1, 2, 1), (1, 2, 1))]
)
def test_int8_products_are_exact_or_refused(pd_class, src, weights):
    try:
        result = results(pd_class, {"src": np.full(src, 255, np.uint8), "weights": np.full(weights, 127, np.int8)})
    except pdlib.UnimplementedError as refusal:
        assert "VNNI" in str(refusal)
    else:
        assert result["dst"].item() == 64770
