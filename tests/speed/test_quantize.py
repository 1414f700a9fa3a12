import pickle

import numpy as np
import pytest

import pdlib
from pdlib import nn
from tests.support import assert_close, normal, run_python


class Block(nn.Module):
    def __init__(self, channels):
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Sequential(nn.Conv2d(channels, channels, 3, padding=1, groups=2), nn.BatchNorm2d(channels))

    def forward(self, x):
        return nn.functional.relu(self.second(nn.functional.relu(self.first(x))) + x)


def network():
    nn.manual_seed(0)
    stem = nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    head = nn.Flatten(), nn.Linear(32 * 16, 40), nn.Tanh(), nn.Linear(40, 10, bias=False)
    return nn.Sequential(*stem, Block(32), Block(32), *head)


def products(plan):
    return [step.pd for step in plan.steps if step.kind in ("convolution", "inner_product")]


def test_results_stay_close_and_the_model_stays_f32(rng):
    model, samples = network(), normal(rng, 32, 3, 8, 8)
    before = model(samples[:5])
    quantised = pdlib.quantize(model, samples)
    assert_close(quantised(samples[:5]), before, 0.05)
    np.testing.assert_array_equal(model(samples[:5]), before)
    assert [pd.md("weights").dtype for pd in products(pdlib.compile(quantised, samples))] == [np.int8] * 7


def test_values_stay_u8_between_products(rng):
    samples = normal(rng, 4, 3, 8, 8)
    plan = pdlib.compile(pdlib.quantize(network(), samples), samples)
    assert [pd.md("dst").data_type for pd in products(plan)] == ["u8"] * 4 + ["f32"] * 3


@pytest.mark.parametrize("isa", ["ALL", "AVX2", "SSE41"])
def test_extreme_weights_and_inputs_do_not_saturate(isa):
    code = """
        import numpy as np, pdlib
        from pdlib import nn
        for layer, shape in [(nn.Linear(64, 16), (4, 64)), (nn.Conv2d(32, 16, 3, padding=1), (1, 32, 5, 5))]:
            layer.weight = np.ones(layer.weight.shape)
            for low in (0, -1):
                x = np.ones(shape, np.float32)
                x.flat[0] = low
                print(np.abs(pdlib.quantize(layer, x)(x) / layer(x) - 1).max())
    """
    errors = [float(line) for line in run_python(code, ONEDNN_MAX_CPU_ISA=isa).split()]
    assert len(errors) == 4 and max(errors) < 0.01


def test_each_channel_has_its_own_scale(rng):
    layer, x = nn.Linear(64, 3, bias=False), normal(rng, 50, 64)
    layer.weight = normal(rng, 3, 64) * [[1e-4], [1], [1e4]]
    for actual, expected in zip(pdlib.quantize(layer, x)(x).T, layer(x).T, strict=True):
        assert_close(actual, expected, 0.04)


def test_ranges_cover_every_batch(rng):
    layer, small, large = nn.Linear(16, 4), normal(rng, 8, 16), 10 * normal(rng, 3, 16)
    assert_close(pdlib.quantize(layer, iter([small, (large,), small]))(large), layer(large), 0.04)


def test_a_quantised_model_pickles_and_follows_its_weights(rng):
    x = normal(rng, 8, 16)
    quantised = pdlib.quantize(nn.Linear(16, 4, bias=False), x)
    copy = pickle.loads(pickle.dumps(quantised))
    np.testing.assert_array_equal(copy(x), quantised(x))
    copy.weight = 2 * copy.weight
    assert_close(copy(x), 2 * quantised(x))


def test_nan_is_refused_and_not_hidden(rng):
    x = normal(rng, 8, 16)
    quantised = pdlib.quantize(nn.Linear(16, 4), x)
    x[3, 3] = np.nan
    with pytest.raises(pdlib.ArgumentError, match="NaN"):
        quantised(x)
    with pytest.raises(pdlib.ArgumentError, match="samples: expected finite"):
        pdlib.quantize(quantised, x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: pdlib.quantize(np.tanh, x), "model: expected"),
        (lambda x: pdlib.quantize(nn.Linear(4, 4), []), "samples: expected at least one"),
        (lambda x: pdlib.quantize(nn.Linear(4, 4), 3), "samples: expected an array"),
        (lambda x: pdlib.quantize(nn.Linear(4, 4), x).vjp(x), "no gradients"),
    ],
)
def test_bad_arguments(rng, call, message):
    with pytest.raises(pdlib.ArgumentError, match=message):
        call(normal(rng, 2, 4))
