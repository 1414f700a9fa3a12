"""Pooling in each pass, against float64."""

import numpy as np
import pytest

import pdlib
from tests.kinds import cases, harness, long_sums
from tests.kinds.fixed import (
    pooling,
)
from tests.kinds.harness import every_format, usual_layouts
from tests.kinds.support import ONE_TO_FIVE, dst
from tests.support import assert_close, run_python


@every_format
def test_forward_inference(rng, layout, data_type):
    harness.check(rng, cases.pooling(rng), layout, data_type, only="forward_inference")


@every_format
def test_forward_training(rng, layout, data_type):
    harness.check(rng, cases.pooling(rng), layout, data_type, only="forward_training")


@every_format
def test_backward(rng, layout, data_type):
    harness.check(rng, cases.pooling(rng), layout, data_type, only="backward")


@usual_layouts
def test_forward_inference_with_post_ops(rng, layout):
    harness.check_post_ops(rng, cases.pooling(rng), layout)


def test_forward_inference_in_int8(rng):
    harness.check_int8(rng, cases.pooling(rng))


@pytest.mark.parametrize("data_type", ["bf16", "f16"])
@pytest.mark.parametrize("layout", ["plain", "channels_last", "blocked16"])
def test_backward_of_a_maximum_in_narrow_types_where_values_tie(rng, layout, data_type):
    case = pooling((2, 19, 7, 6), "max", (3, 3), strides=(2, 1), padding=[(1, 1), (0, 1)])
    harness.check(rng, case, layout, data_type, only="backward")


@pytest.mark.parametrize(("kernel", "padding", "expected"), [(2, 0, [1.5, 3.5, 5]), (4, 1, [1.5, 3.5, 3])])
def test_ceil_mode_counts_only_the_padding_asked_for(kernel, padding, expected):
    options = {"algorithm": "avg_include_padding", "strides": 2, "ceil_mode": True}
    assert_close(dst(pdlib.PoolingFwdPD, ONE_TO_FIVE, kernel=kernel, padding=padding, **options).ravel(), expected)


def test_ceil_mode_starts_no_window_in_the_padding():
    assert dst(pdlib.PoolingFwdPD, ONE_TO_FIVE, kernel=2, strides=2, padding=1, ceil_mode=True).tolist() == [
        [[1, 3, 5]]
    ]


@pytest.mark.parametrize("dilations", [1, 2])
def test_max_pooling_skips_nan_and_starts_from_the_lowest_float(dilations):
    src = [[[np.nan, 2, 2], [-np.inf] * 3]]
    result = dst(pdlib.PoolingFwdPD, src, kernel=3 if dilations == 1 else 2, dilations=dilations)
    assert result.ravel().tolist() == [2, np.finfo(np.float32).min]


@pytest.mark.parametrize("dilations", [1, 2])
def test_the_first_of_equal_maxima_takes_the_gradient(dilations):
    forward = pdlib.PoolingFwdPD((1, 1, 4), kernel=3 if dilations == 1 else 2, dilations=dilations)
    workspace = forward.create_primitive().execute(src=np.ones((1, 1, 4), np.float32))["workspace"]
    backward = pdlib.PoolingBwdPD(forward).create_primitive()
    diff_src = backward.execute(diff_dst=np.float32([[[np.inf, 2]]]), workspace=workspace)["diff_src"]
    assert np.ravel(diff_src).tolist() == [np.inf, 2, 0, 0]


def test_int8_pooling_on_a_partial_vector(rng):
    harness.check_int8(rng, pooling((1, 17, 2), "avg_exclude_padding", (1,)))


def test_an_average_of_unaligned_pixels_before_avx():
    code = """
        import itertools, numpy as np, pdlib
        block = np.ones(3 * 4 * 8 + 4, np.float32)
        for start, channels in itertools.product(range(4), range(1, 9)):
            src = block[start : start + 12 * channels].reshape(3, 4, channels).transpose(0, 2, 1)
            pd = pdlib.PoolingFwdPD(pdlib.MemoryDesc.from_array(src), algorithm="avg_exclude_padding", kernel=(2,))
            for kernel in [pd, *pd.alternatives()]:
                assert (np.asarray(kernel.create_primitive().execute(src=src)["dst"]) == 1).all()
    """
    run_python(code, ONEDNN_MAX_CPU_ISA="SSE41")


@pytest.mark.parametrize(("value", "side"), [(0.7, 2048), (1, 4200)])  # a sum of ones stops growing at 4096 ** 2
def test_the_average_of_a_huge_image(value, side):
    x = np.full((1, 1, side, side), value, np.float32)
    for _, outputs in long_sums.results(pdlib.PoolingFwdPD(x, algorithm="avg_include_padding", kernel=side), src=x):
        assert outputs["dst"].item() == pytest.approx(value, rel=1e-6)
