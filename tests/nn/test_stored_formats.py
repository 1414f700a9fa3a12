"""Pickles of format version 1 open and go on as they did, and new ones name nothing that may move."""

import io
import pickle

import numpy as np
import pytest

import pdlib
from pdlib import nn
from tests.support import ROOT, assert_close

V1 = ROOT / "tests/stored/v1"
NAMES = sorted(path.stem for path in V1.glob("*.pickle"))
with np.load(V1 / "expected.npz") as archive:
    EXPECTED = dict(archive)


def opened(name):
    return pickle.loads((V1 / f"{name}.pickle").read_bytes())


def assert_state(model, prefix, tolerance=0):
    expected = {key.removeprefix(prefix): array for key, array in EXPECTED.items() if key.startswith(prefix)}
    assert list(model.state_dict()) == list(expected)
    for key, array in model.state_dict().items():
        assert_close(array, expected[key], tolerance, key)


@pytest.mark.parametrize("name", NAMES)
def test_old_models_give_their_results_also_when_saved_again(name):
    for stored in (opened(name), pickle.loads(pickle.dumps(opened(name)))):
        model = stored if isinstance(stored, nn.Module) else stored.model
        assert_state(model, f"{name}/state/")
        y = model(EXPECTED[f"{name}/x"])
        assert_close(y[0] if isinstance(y, tuple) else y, EXPECTED[f"{name}/y"], 0.03 if "int8" in name else 2e-5)


def test_an_old_model_opens_whole():
    model = opened("vision")
    first, last = model[1][0], model[1][3]
    assert first.weight is last.weight and not first.bias.requires_grad and not model._winograd
    assert "1.0.bias" in dict(model.named_parameters())
    statistics = [f"0.1.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")]
    assert set(statistics) <= set(dict(model.named_buffers())) and not model.offsets.requires_grad
    assert model.table.tolist() == [0, 1, 2] and not model.table.flags.writeable
    y, backward = model.vjp(EXPECTED["vision/x"])
    assert not {"1.0.bias", "1.3.weight", "offsets", *statistics} & set(backward(y)[1])
    assert model.state_dict()["0.1.num_batches_tracked"] == 2


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_old_optimisers_take_the_same_steps(name):
    optimiser = opened(name)
    for _ in range(2):
        y, backward = optimiser.model.vjp(EXPECTED[f"{name}/x"])
        optimiser.step(backward(y)[1])
    assert_state(optimiser.model, f"{name}/later/", 1e-5)


def test_a_seed_gives_the_initial_weights_that_it_always_gave():
    nn.manual_seed(0)
    assert_state(nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 2), nn.Conv1d(2, 2, 2), nn.GRU(2, 2)), "seeded/")


@pytest.mark.parametrize("name", [*NAMES, "newly quantised"])
def test_new_pickles_name_only_public_classes(name):
    stored = opened(name) if name in NAMES else pdlib.quantize(nn.Linear(8, 4), EXPECTED["int8_linear/x"])
    found = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            found.add((module, name))
            return super().find_class(module, name)

    Reader(io.BytesIO(pickle.dumps(stored))).load()
    public = {(module.__name__, name) for module in (pdlib, nn, nn.optim) for name in module.__all__}
    assert ("pdlib.nn", "Parameter") in found
    assert {item for item in found if item[0].startswith("pdlib")} <= public


@pytest.mark.parametrize(
    ("module", "make"),
    [
        ("nn.module", nn.ReLU),
        ("nn.optimizer", lambda: nn.optim.SGD(nn.ReLU())),
        ("tracing.parameter", lambda: nn.Parameter(1)),
    ],
)
def test_a_later_version_is_refused(module, make, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(f"pdlib.{module}.FORMAT_VERSION", 99)
        data = pickle.dumps(make())
    with pytest.raises(pdlib.ArgumentError, match=r"got 99\. Upgrade pdlib"):
        pickle.loads(data)
