"""With formats left open, typical requests stay off oneDNN's reference kernels."""

import pytest

import pdlib
from pdlib import Attr, MemoryDesc
from pdlib.desc.post_ops import Binary, Eltwise, Sum
from tests.kinds import cases

IMAGE = (4, 32, 14, 14)


def after(*chain):
    return Attr(post_ops=chain)


@pytest.mark.parametrize(
    "draw",
    [draw for draw in cases.KINDS if draw not in (cases.convolution, cases.deconvolution)],
    ids=lambda d: d.__name__,
)
def test_random_requests_reach_a_fast_kernel(rng, draw):
    for _ in range(25):
        case = draw(rng)
        forward = case.describe(case.inputs)
        for pd in [forward, *(backward_class(forward) for backward_class in case.backward_classes)]:
            assert not pd.choice.is_slow, f"{case}\n{pd}"


@pytest.mark.parametrize(
    "describe",
    [
        lambda: pdlib.ConvolutionFwdPD(IMAGE, (32, 32, 3, 3)),
        lambda: pdlib.ConvolutionFwdPD(IMAGE, (32, 1, 3, 3), groups=32),
        lambda: pdlib.ConvolutionFwdPD(IMAGE, (32, 32, 1, 1), attr=after(Binary("mul", (14, 14)))),
        lambda: pdlib.ConvolutionFwdPD(MemoryDesc(IMAGE, "u8"), MemoryDesc((32, 32, 3, 3), "s8")),
        lambda: pdlib.DeconvolutionFwdPD(IMAGE, (32, 32, 3, 3), strides=2, output_padding=1),
        lambda: pdlib.PoolingFwdPD(MemoryDesc(IMAGE, "s8"), kernel=3),
        lambda: pdlib.MatmulPD((1, 64), (64, 96)),
        lambda: pdlib.MatmulPD((1, 4, 6), (4, 6, 32)),
        lambda: pdlib.MatmulPD((64, 64), (64, 96), (64, 96)),
        lambda: pdlib.MatmulPD((64, 64), (64, 96), (64, 1)),
        lambda: pdlib.MatmulPD((64, 64), (64, 96), attr=after(Binary("add", (64, 1)))),
        lambda: pdlib.MatmulPD((64, 64), (64, 96), attr=after(Eltwise("relu"), Sum())),
        lambda: pdlib.EltwiseFwdPD(IMAGE, algorithm="relu", attr=after(Binary("add", IMAGE))),
        lambda: pdlib.BinaryPD(IMAGE, IMAGE, algorithm="add", attr=after(Binary("mul", (4, 32, 1, 1)))),
        lambda: pdlib.ReductionPD(MemoryDesc(IMAGE, "f32", "nhwc"), algorithm="mean", axis=(2, 3)),
        lambda: pdlib.EltwiseFwdPD(MemoryDesc((8, 8), strides=(16, 1)), algorithm="relu"),
        lambda: pdlib.BinaryPD(MemoryDesc((8, 8), "f32", "ab"), MemoryDesc((8, 8), "f32", "ba"), algorithm="add"),
    ],
)
def test_known_slow_paths_are_avoided(describe):
    pd = describe()
    assert not pd.choice.is_slow, pd


def test_a_pin_that_reaches_only_a_slow_kernel_warns():
    with pytest.warns(pdlib.PerformanceWarning, match="Use 'any', or "):
        pdlib.ConvolutionFwdPD(
            MemoryDesc(IMAGE, "f32", "nhwc"), (32, 16, 1, 1), groups=2, dst=MemoryDesc(IMAGE, "f32", "nchw")
        )
    with pytest.warns(pdlib.PerformanceWarning, match="Use 'any', or src in "):
        pdlib.PoolingFwdPD(MemoryDesc(IMAGE, "f32", "whcn"), kernel=3)
