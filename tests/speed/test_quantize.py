import gc
import pickle
import pickletools
import tracemalloc

import numpy as np
import pytest

import pdlib
from pdlib import nn
from pdlib.cpu.codegen.target import target
from pdlib.cpu.runtime.program import allocate
from pdlib.graph.passes.schemes import balanced_codes, channel_steps
from tests.support import assert_close, normal, run_python


class Block(nn.Module):
    def __init__(self, channels):
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Sequential(nn.Conv2d(channels, channels, 3, padding=1, groups=2), nn.BatchNorm2d(channels))

    def forward(self, x):
        return nn.functional.relu(self.second(nn.functional.relu(self.first(x))) + x)


class SelfAttention(nn.Module):
    def __init__(self):
        self.attention = nn.MultiheadAttention(64, 2, batch_first=True)

    def forward(self, x):
        return x + self.attention(x, x, x, need_weights=False)[0]


def network():
    nn.manual_seed(0)
    stem = nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    head = nn.Flatten(), nn.Linear(32 * 16, 40), nn.Tanh(), nn.Linear(40, 10, bias=False)
    return nn.Sequential(*stem, Block(32), Block(32), *head)


def products(plan):
    return [step.pd for step in plan.steps if step.kind in ("convolution", "inner_product", "narrow_product")]


def test_results_stay_close_and_the_model_stays_f32(rng):
    model, samples = network(), normal(rng, 32, 3, 8, 8)
    before = model(samples[:5])
    quantised = pdlib.quantize(model, samples)
    assert_close(quantised(samples[:5]), before, 0.05)
    np.testing.assert_array_equal(model(samples[:5]), before)
    assert [pd.md("weights").dtype.itemsize for pd in products(pdlib.compile(quantised, samples))] == [1] * 7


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
    layer, x = nn.Linear(128, 3, bias=False), normal(rng, 50, 128)
    layer.weight = normal(rng, 3, 128) * [[1e-4], [1], [1e4]]
    for actual, expected in zip(pdlib.quantize(layer, x)(x).T, layer(x).T, strict=True):
        assert_close(actual, expected, 0.04)


@pytest.mark.parametrize("isa", ["ALL", "AVX2"])
@pytest.mark.parametrize(("channels", "kernel"), [(256, 1), (3, 3)])
def test_rounding_errors_cancel_on_flat_images(isa, channels, kernel):
    """Rounded each by itself, the weights of an output would be off by several steps in all."""
    code = f"""
        import numpy as np, pdlib
        from pdlib import nn
        layer, x = nn.Conv2d({channels}, 64, {kernel}, bias=False), np.ones((1, {channels}, 5, 5))
        layer.weight = np.random.default_rng(0).uniform(-1, 1, layer.weight.shape)
        small = pdlib.quantize(layer, x)
        print(small.quantization.layers["weight"][0], np.std(small(x) - layer(x)))
    """
    precision, error = run_python(code, ONEDNN_MAX_CPU_ISA=isa).split()
    assert precision == "int8" and float(error) < 0.01


@pytest.mark.parametrize("shape", [(5, 7, 3, 3), (4, 300, 1, 1), (3, 2, 7), (2, 1, 1)])
@pytest.mark.parametrize("largest", [63, 127])
def test_balanced_codes_are_near_and_round_to_themselves(rng, shape, largest):
    weights = normal(rng, *shape) * (rng.random(shape) < 0.8)
    steps, codes = channel_steps(weights, 1, largest), balanced_codes(weights, 1, largest)
    errors = (weights / steps - codes).reshape(*shape[:2], -1)
    assert np.abs(errors).max() < 1 and np.abs(errors.sum(2 if errors.shape[2] > 1 else 1)).max() < 0.501
    assert not codes[weights == 0].any()
    np.testing.assert_array_equal(balanced_codes(codes * steps, 1, largest), codes)


def test_ranges_cover_every_batch(rng):
    layer, small, large = nn.Conv1d(16, 4, 3), normal(rng, 8, 16, 5), 10 * normal(rng, 3, 16, 5)
    assert_close(pdlib.quantize(layer, iter([small, (large,), small]))(large), layer(large), 0.04)


def test_a_quantised_model_pickles_and_follows_its_weights(rng):
    x = normal(rng, 8, 16)
    quantised = pdlib.quantize(nn.Linear(16, 16, bias=False), x)
    copy = pickle.loads(pickle.dumps(quantised))
    np.testing.assert_array_equal(copy(x), quantised(x))
    copy.weight = 2 * copy.weight
    assert_close(copy(x), 2 * quantised(x))


def test_nan_is_refused_and_not_hidden(rng):
    x = normal(rng, 8, 16, 5)
    quantised = pdlib.quantize(nn.Conv1d(16, 4, 3), x)
    assert "numpy" not in pdlib.compile(quantised, x).explain()
    x[3, 3] = np.nan
    with pytest.raises(pdlib.ArgumentError, match="NaN"):
        quantised(x)
    with pytest.raises(pdlib.ArgumentError, match="samples: expected finite"):
        pdlib.quantize(quantised, x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: pdlib.quantize(nn.Linear(4, 4), x, tolerance=np.nan), "tolerance: expected"),
        (lambda x: pdlib.quantize(np.tanh, x), "model: expected"),
        (lambda x: pdlib.quantize(nn.Linear(4, 4), []), "samples: expected at least one"),
        (lambda x: pdlib.quantize(nn.Linear(4, 4), 3), "samples: expected an array"),
        (lambda x: pdlib.quantize(nn.Conv1d(2, 4, 3), x[None]).vjp(x[None]), "no gradients"),
    ],
)
def test_bad_arguments(rng, call, message):
    with pytest.raises(pdlib.ArgumentError, match=message):
        call(normal(rng, 2, 4))


def rms_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


class Tied(nn.Module):
    """A table that is also the last layer, and a matrix that is multiplied from the right."""

    def __init__(self, rng):
        self.table, self.matrix = nn.Embedding(500, 256), nn.Parameter(normal(rng, 256, 256) / 16)

    def forward(self, ids, shift=0.0):
        return np.tanh(self.table(ids) @ self.matrix + shift) @ self.table.weight.T


def test_outlier_channels_are_smoothed(rng):
    layer, sizes = nn.Linear(128, 64), np.where(np.arange(128) < 2, 100, 1).astype(np.float32)
    layer.weight = normal(rng, 64, 128) / sizes
    samples, x = (normal(rng, 64, 128) * sizes for _ in range(2))
    small = pdlib.quantize(layer, samples)
    assert small.quantization.layers["weight"][0] == "int8"
    if target().has_vnni:
        assert rms_error(small(x), layer(x)) < 0.02


def test_a_row_depends_on_no_other_and_keeps_its_nan(rng):
    model, x = nn.Sequential(nn.Linear(2100, 40), nn.ReLU(), nn.Linear(40, 20)), normal(rng, 50, 2100)
    small = pdlib.quantize(model, x)
    alone = small(x[:1])
    x[1] *= 1e6
    x[2, 5] = np.nan
    together = small(x)
    assert_close(together[:1], alone, 1e-5)
    assert np.isnan(together).all(1).nonzero()[0].tolist() == [2] == np.isnan(together).any(1).nonzero()[0].tolist()
    assert small(x[:0]).shape == (0, 20)


def test_only_the_layer_that_loses_most_is_widened(rng):
    model = nn.Sequential(*(nn.Conv1d(16, 16, 3, padding=1) for _ in range(4)))
    weights, x = normal(rng, 16, 16, 3), normal(rng, 8, 16, 20)
    weights[:, 0], x[:, 0] = 0, 500 * x[:, 0]
    model[0].weight = weights
    small, wide = pdlib.quantize(model, x, tolerance=0.05), "bf16" if target().has_bf16 else "f32"
    assert [precision for precision, _ in small.quantization.layers.values()] == [wide, "int8", "int8", "int8"]
    assert small.quantization.error == pytest.approx(rms_error(small(x), model(x)), rel=1e-3)
    assert small.quantization.error <= 0.05 and "3 of 4 layers in int8" in str(small.quantization)
    np.testing.assert_array_equal(pdlib.quantize(model, x, tolerance=0)(x), model(x))


def test_depthwise_layers_stay_f32_between_int8_ones(rng):
    layers = nn.Conv2d(16, 32, 1), nn.Hardswish(), nn.Conv2d(32, 32, 3, groups=32), nn.Conv2d(32, 16, 1)
    model, x = nn.Sequential(*layers), normal(rng, 2, 16, 7, 6)
    small = pdlib.quantize(model, x)
    assert [precision for precision, _ in small.quantization.layers.values()] == ["int8", "f32", "int8"]
    assert 0 < rms_error(small(x[:1, :, 1:]), model(x[:1, :, 1:])) < 0.03


@pytest.mark.parametrize("rows", [1, 30])
def test_tables_and_keyword_samples(rng, rows):
    model, ids = Tied(rng), rng.integers(0, 500, rows)
    small = pdlib.quantize(model, {"ids": ids, "shift": 0.5})
    precisions = {name: precision for name, (precision, _) in small.quantization.layers.items()}
    assert precisions == {"table.weight": "int8 weights", "matrix": "int8" if rows > 1 else "int8 weights"}
    for others in (np.arange(2), np.arange(70)):
        assert 0 < rms_error(small(others), model(others)) < 0.03
    with pytest.raises(pdlib.ArgumentError, match="from 0 to 499"):
        small(np.array([500]))


def test_the_pickle_is_small_and_names_public_classes(rng):
    model, ids = Tied(rng), rng.integers(0, 500, 30)
    small = pdlib.quantize(model, (batch for batch in [(ids,)]))
    expected, data = small(ids), pickle.dumps(small)
    assert len(data) < 0.3 * len(pickle.dumps(model))
    texts = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str) and text.startswith("pdlib")}
    assert texts <= {"pdlib", "pdlib.nn", nn.Embedding.__module__}
    copy = pickle.loads(data)
    np.testing.assert_array_equal(copy(ids), expected)
    assert str(copy.quantization) == str(small.quantization)
    for name, values in copy.state_dict().items():
        assert values.dtype == np.float32 and rms_error(values, model.state_dict()[name]) < 0.02
    copy.matrix = np.eye(256)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(copy)).matrix, np.eye(256))


def test_ranges_of_version_1_round_a_dense_layer_to_their_grid(rng):
    layer, x = nn.Linear(32, 8), normal(rng, 5, 32).clip(-1, 1)
    layer.weight = rng.choice([-1.0, 1.0], (8, 32))
    expected = layer(np.rint(x * 50) / 50)
    layer._int8_ranges = {layer.weight: (-2.0, 3.1)}
    assert_close(pickle.loads(pickle.dumps(layer))(x), expected, 1e-4)


def test_u8_residuals_cost_no_step_and_hide_no_nan(rng):
    class Mixed(nn.Module):
        def __init__(self):
            self.first, self.second = nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 16, 3)

        def forward(self, x, other):
            return self.second(nn.functional.relu(self.first(x) + other))

    samples = normal(rng, 4, 3, 8, 8)
    plan = pdlib.compile(pdlib.quantize(network(), samples), samples)
    assert not any("epilogue" in pd.impl for pd in products(plan))
    x, other = normal(rng, 2, 2, 16, 5, 5)
    small = pdlib.quantize(Mixed(), [(x, other)])
    other[0, 0, 2, 2] = np.nan
    with pytest.raises(pdlib.ArgumentError, match="NaN"):
        small(x, other)


def with_negative_scales(rng):
    model = nn.Sequential(nn.Conv2d(128, 256, 3), nn.BatchNorm2d(256), nn.ReLU(), nn.Conv2d(256, 256, 3))
    model[1].weight = np.where(np.arange(256) < 5, -1.0, 0.5)
    return model, normal(rng, 2, 128, 7, 7)


def with_a_long_table(rng):
    model = Tied(rng)
    model.table = nn.Embedding(4000, 256)
    return model, rng.integers(0, 500, 30)


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: (nn.Sequential(nn.Linear(768, 768), nn.ReLU(), nn.Linear(768, 700)), normal(rng, 9, 768)),
        lambda rng: (nn.Linear(1024, 1024), normal(rng, 1, 1024)),
        with_negative_scales,
        with_a_long_table,
    ],
)
def test_the_codes_are_held_once(rng, make, monkeypatch):
    monkeypatch.setattr("pdlib.plan.weights.pieces", lambda sizes: map(allocate, sizes))  # which tracemalloc sees
    model, x = make(rng)
    data = pickle.dumps(pdlib.quantize(model, x))
    gc.collect()
    tracemalloc.start()
    try:
        small = pickle.loads(data)
        before, result = pickle.dumps(small), small(x)
        gc.collect()
        held = sum(
            trace.size for trace in tracemalloc.take_snapshot().traces if trace.domain == np.lib.tracemalloc_domain
        )
    finally:
        tracemalloc.stop()
    share = (held - result.nbytes) / sum(values.nbytes for values in model.state_dict().values())
    assert 0.24 < share < (0.35 if target().has_vnni else 0.6)  # 7-bit weights cannot stand in for the codes
    after = pickle.dumps(small)
    assert len(after) == pytest.approx(len(before), abs=200)
    np.testing.assert_equal(*(dict(pickle.loads(each).state_dict()) for each in (before, after)))
    np.testing.assert_array_equal(pickle.loads(after)(x[:1]), small(x[:1]))


def test_an_offset_of_all_outputs_hides_no_error(rng):
    layer, x = nn.Linear(64, 64), normal(rng, 32, 64)
    layer.weight, layer.bias = normal(rng, 64, 64) / 8, np.zeros(64)
    centred = pdlib.quantize(layer, x).quantization.error
    layer.bias = np.full(64, -8.0)
    assert pdlib.quantize(layer, x).quantization.error == pytest.approx(centred, rel=0.01)
    layer.bias = np.full(64, 1000.0)
    assert pdlib.quantize(layer, x).quantization.error == pytest.approx(centred / 100, rel=0.2)


@pytest.mark.skipif(not target().has_vnni, reason="the tolerance is chosen for rounded rows")
def test_the_layers_that_harm_the_output_are_widened_whatever_their_own_error(rng):
    class Branches(nn.Module):
        def __init__(self):
            self.layers = nn.ModuleList([nn.Linear(64, 64) for _ in range(16)])
            for layer in self.layers[:4]:
                layer.bias = np.full(64, 50, np.float32)  # which hides its error

        def forward(self, x):
            results = [layer(x) for layer in self.layers]
            return sum(10 * (np.abs(y) - 50) for y in results[:4]) + sum(results[4:])

    small = pdlib.quantize(Branches(), normal(rng, 64, 64), 0.0035)
    is_int8 = [precision == "int8" for precision, _ in small.quantization.layers.values()]
    assert is_int8 == [False] * 4 + [True] * 12


@pytest.mark.skipif(not (target().has_vnni and target().has_bf16), reason="this CPU lacks VNNI or bf16")
@pytest.mark.parametrize(("tolerance", "kernel"), [(0.1, "pdlib:attention_bf16"), (1e-6, "pdlib:attention")])
def test_attention_is_in_bf16_only_after_int8_layers(rng, tolerance, kernel):
    model = nn.Sequential(SelfAttention(), SelfAttention())
    quantised = pdlib.quantize(model, x := normal(rng, 2, 20, 64), tolerance=tolerance)
    assert [step.impl for step in pdlib.compile(quantised, x).steps if step.kind == "attention"] == [kernel] * 2
    assert_close(quantised(x), model(x), max(tolerance, 1e-5))
