"""What a module holds, its settings, and initial weights."""

import math
import pickle
import pydoc
import tracemalloc

import numpy as np
import pytest

import pdlib
from pdlib import nn
from pdlib.nn import functional as F
from tests.graph.support import Function
from tests.support import assert_close, normal


class Heads(nn.Module):
    def __init__(self):
        self.heads = nn.ModuleDict({"b": nn.ReLU(), "a": nn.Identity()})
        self.register_buffer("ids", [2**24 + 1, 5])
        self.register_buffer("scale", np.arange(1.0, 9), persistent=False)
        self.register_buffer("later", None)

    def forward(self, x):
        return sum(head(x) for head in self.heads.values()) * self.scale[: x.shape[0]]


def test_buffers():
    model = pickle.loads(pickle.dumps(Heads()))
    model.later = np.ones(2)
    assert list(dict(model.named_buffers())) == ["ids", "scale", "later"] and not list(model.parameters())
    assert list(model.state_dict()) == ["ids", "later"] and model.state_dict()["ids"][0] == 2**24 + 1
    assert model.load_state_dict({"ids": [1, 2], "scale": np.ones(8)}, strict=False) == (["later"], ["scale"])
    assert model([1.0, -1]).tolist() == [2, -2]
    model.scale = np.full(8, 10)
    assert model([1.0, -1]).tolist() == [20, -10]


def test_a_name_that_was_a_buffer_is_free_again():
    model = Heads()
    model.scale = nn.Parameter([1.0])
    del model.ids
    model.ids = np.ones(2)
    assert list(model.state_dict()) == ["scale"] and not list(model.buffers())


def test_a_buffer_of_one_element_is_a_number_and_a_flag():
    model = Function(lambda x: x + 1 if model.is_ready else x)
    model.register_buffer("is_ready", False)
    assert not model.is_ready and (int(model.is_ready), float(nn.Parameter([2.5]))) == (0, 2.5)
    with pytest.raises(pdlib.TraceError, match="only its shape is known"):
        model(1)
    model.function = lambda x: x + model.is_ready
    assert model(1) == 1
    model.is_ready = True
    assert model.is_ready and model(1) == 2


def test_a_loop_over_a_parameter():
    assert Function(lambda x, rows: x + sum(rows), rows=[[1, 2], [3, 4]])([0, 10]).tolist() == [4, 16]


def test_freezing_in_turns_plans_each_state_once():
    model, x = nn.Linear(2, 2), np.ones((3, 2))
    before = pdlib.plan_cache_info().built
    for wanted in (True, False) * 3:
        assert len(model.requires_grad_(wanted).vjp(x)[1](x)[1]) == 2 * wanted
    assert pdlib.plan_cache_info().built == before + 2
    model.weight = nn.Parameter(np.eye(2))
    assert list(model.vjp(x)[1](x)[1]) == ["weight"]
    assert not model.requires_grad_(False).vjp(x)[1](x)[1]


def test_an_array_serves_as_a_setting():
    assert F.interpolate(np.ones((1, 1, 4, 4)), np.array([2, 3])).shape == (1, 1, 2, 3)


def test_a_changed_module_dict_reaches_the_next_call():
    model = Heads()
    assert model([-1.0]) == -1 and list(model.heads) == ["b", "a"] and "a" in model.heads
    model.heads["c"] = nn.Identity()
    assert model([-1.0]) == -2
    assert isinstance(model.heads.pop("a"), nn.Identity) and model([-1.0]) == -1 and len(model.heads) == 2
    with pytest.raises(KeyError):
        model.heads["forward"]


def test_walking_the_modules():
    shared, visited = nn.Linear(2, 2), []
    model = nn.Sequential(shared, inner := nn.Sequential(relu := nn.ReLU()), shared)
    assert list(model.children()) == [shared, inner] and list(model.modules()) == [model, shared, inner, relu]
    assert model.apply(visited.append) is model and visited == [shared, relu, inner, model]
    assert list(model.state_dict()) == ["0.weight", "0.bias", "2.weight", "2.bias"]
    assert len(list(model.parameters())) == 2 and not list(model.parameters(recurse=False))


def test_frozen_parameters_train_again_and_buffers_never_do(rng):
    model, x = nn.BatchNorm1d(2), normal(rng, 4, 2)
    for wanted in (False, True):
        for parameter in model.parameters():
            parameter.requires_grad = wanted
        assert list(model.vjp(x)[1](x)[1]) == ["weight", "bias"] * wanted
    assert not model.requires_grad_(False).vjp(x)[1](x)[1] and len(list(model.buffers())) == 3


def test_a_module_has_no_mode_but_can_be_frozen(rng):
    model, x = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout()), normal(rng, 40, 2)
    for name in ("eval", "train", "training"):
        with pytest.raises(pdlib.ArgumentError, match=r"model\.vjp\(x\)"):
            getattr(model, name)
    assert_close(model.configure(training=False).vjp(x)[0], model(x))
    assert model[0].num_batches_tracked.item() == 0 and not model[0].running_mean.any()
    assert (model.configure(training=True).vjp(x)[0] == 0).any() and model[0].num_batches_tracked.item() == 1


def test_the_training_argument_of_functions(rng):
    x, norm = normal(rng, 40, 2) + 3, nn.BatchNorm1d(2)
    assert (F.dropout(x, 0.5, True) == 0).any() and (F.dropout(x, 0.5) == x).all()
    assert (Function(lambda x: F.dropout(x, 0.5, False)).vjp(x)[0] == x).all()
    model = Function(lambda x: F.batch_norm(x, norm.running_mean, norm.running_var, None, None, True, 0.5))
    assert_close(model.vjp(x)[0], (x - x.mean(0)) / x.std(0))
    assert_close([norm.running_mean, norm.running_var], [x.mean(0) / 2, (1 + x.var(0, ddof=1)) / 2])


def test_softmax_takes_the_last_of_two_axes_and_wants_dim_for_more():
    assert_close(F.softmax(np.ones((2, 4))), np.full((2, 4), 0.25))
    with pytest.raises(pdlib.ArgumentError, match="dim=-1"):
        F.softmax(np.ones((2, 3, 4)))


def test_help_shows_arrays():
    texts = [pydoc.render_doc(getattr(F, name), renderer=pydoc.plaintext) for name in F.__all__]
    assert "relu(input: array, inplace: bool = False) -> array" in texts[F.__all__.index("relu")]
    assert not [text for text in texts if "Value" in text or "pdlib.graph" in text]


@pytest.mark.parametrize(
    ("name", "arguments", "mean", "deviation", "bound"),
    [
        ("uniform_", (1, 3), 2, 3**-0.5, 3),
        ("normal_", (1, 0.5), 1, 0.5, math.inf),
        ("trunc_normal_", (0, 1, 0, 9), math.sqrt(2 / math.pi), math.sqrt(1 - 2 / math.pi), 9),
        ("xavier_uniform_", (2,), 0, 2 * math.sqrt(2 / 600), 2 * math.sqrt(6 / 600)),
        ("xavier_normal_", (), 0, math.sqrt(2 / 600), math.inf),
        ("kaiming_uniform_", (5**0.5,), 0, 600**-0.5, 200**-0.5),
        ("kaiming_normal_", (0, "fan_out", "relu"), 0, math.sqrt(2 / 400), math.inf),
        ("constant_", (3,), 3, 0, 3),
        ("zeros_", (), 0, 0, 0),
        ("ones_", (), 1, 0, 1),
    ],
)
def test_initialisers(name, arguments, mean, deviation, bound):
    nn.manual_seed(0)
    layer = nn.Conv1d(50, 100, 4)
    for target in (layer.weight, np.empty((100, 50, 4))):
        assert getattr(nn.init, name)(target, *arguments) is target
        assert (target.mean(), target.std()) == pytest.approx((mean, deviation), abs=0.03 * deviation)
        assert abs(target).max() <= bound * (1 + 1e-6)


@pytest.mark.parametrize("shape", [(3, 7), (7, 3)])
def test_orthogonal_weights_reach_a_planned_model(shape):
    model, x = nn.Sequential(nn.Linear(*shape, bias=False)), np.eye(shape[0])
    model(x)
    model.apply(lambda module: isinstance(module, nn.Linear) and nn.init.orthogonal_(module.weight, 2))
    assert_close(np.linalg.svd(model(x))[1], [2, 2, 2])


@pytest.mark.parametrize("kind", [nn.Linear, nn.Embedding])
def test_a_new_layer_holds_its_weights_once(kind):
    kind(1, 1)
    tracemalloc.start()
    try:
        nbytes, peak = kind(1000, 1000).weight.nbytes, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert nbytes <= peak < 1.1 * nbytes


@pytest.mark.parametrize("assign", [False, True])
def test_only_assigned_weights_are_shared_with_the_caller(rng, assign):
    layer, x = nn.Linear(3, 2), normal(rng, 4, 3)
    arrays = {"weight": normal(rng, 2, 3), "bias": rng.standard_normal(2)}
    layer.load_state_dict(arrays, assign=assign)
    assert np.shares_memory(layer.state_dict()["weight"], arrays["weight"]) == assign
    assert (arrays["weight"].flags.writeable, arrays["bias"].flags.writeable) == (not assign, True)
    assert_close(layer(x), x @ arrays["weight"].T + arrays["bias"])


def test_a_backward_pass_explains_both_passes(rng):
    _, backward = nn.Linear(3, 2).vjp(normal(rng, 4, 3))
    forward_table, backward_table = backward.explain().split("\n\n")
    assert forward_table.startswith("forward: ") and "backward_data" not in forward_table
    assert "inner_product backward_data" in backward_table and "inner_product backward_weights" in backward_table
