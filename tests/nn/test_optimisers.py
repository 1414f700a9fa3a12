"""Groups, saving and clipping, and steps that are all or nothing."""

import json
import pickle
import sys

import numpy as np
import pytest

import pdlib
from pdlib import nn
from tests.graph.support import calls_in
from tests.nn.test_training import assert_same
from tests.support import assert_close, normal

MAKERS = [lambda model: nn.optim.SGD(model, 0.1, 0.9, 0.1), lambda model: nn.optim.AdamW(model, 0.1, amsgrad=True)]


def network():
    return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))


def gradients(model):
    y, backward = model.vjp(np.ones((2, 3)))
    return backward(y)[1]


def test_groups_have_their_own_options_which_change_with_no_new_plan():
    model = network()
    ones = {name: np.ones(parameter.shape) for name, parameter in model.named_parameters()}
    groups = [{"params": model[0].parameters(), "lr": 1}, {"params": ["2.bias"]}]
    before, optimiser = model.state_dict(), nn.optim.SGD(model, 0.25, param_groups=groups)
    optimiser.step(ones)
    built, first = pdlib.plan_cache_info().built, optimiser.param_groups[0]
    for first["lr"] in (2, 4):
        optimiser.step(ones)
    assert pdlib.plan_cache_info().built == built
    for name, moved in {"0.weight": 7, "0.bias": 7, "2.weight": 0, "2.bias": 0.75}.items():
        assert_close(model.state_dict()[name], before[name] - moved)
    with pytest.raises(pdlib.ArgumentError, match="param_groups"):
        optimiser.lr = 1
    optimiser.add_param_group({"lr": 3})
    optimiser.step(ones)
    assert_close(model[2].weight, before["2.weight"] - 3)
    optimiser.param_groups[1]["params"] = [model[2].weight]
    optimiser.step(ones)
    assert_close(model[2].weight, before["2.weight"] - 3.25)
    first["lr"] = -1
    with pytest.raises(pdlib.ArgumentError, match=r"^lr: expected"):
        optimiser.step(ones)


def test_a_tied_parameter_is_in_its_group_under_either_name():
    layer = nn.Linear(1, 1)
    layer.bias = [0]
    nn.optim.SGD(nn.Sequential(layer, layer), param_groups=[{"params": "1.bias", "lr": 1}]).step({"0.bias": [1]})
    assert layer.bias.tolist() == [-1]


@pytest.mark.parametrize("make", MAKERS)
def test_resuming_from_state_dicts_gives_the_same_bits(make):
    optimiser, other = make(model := network()), make(twin := network())
    optimiser.lr = 0.05
    for _ in range(2):
        optimiser.step(gradients(model))
    saved = json.dumps(optimiser.state_dict(), default=np.ndarray.tolist)
    twin.load_state_dict(model.state_dict())
    other.load_state_dict(json.loads(saved))
    for _ in range(2):
        optimiser.step(gradients(model))
        other.step(gradients(twin))
    assert_same(twin.state_dict(), model.state_dict())


def test_the_state_of_another_optimiser_or_model_is_refused():
    adam = nn.optim.Adam(model := network())
    adam.step(gradients(model))
    with pytest.raises(pdlib.ArgumentError, match="options of SGD"):
        nn.optim.SGD(model).load_state_dict(adam.state_dict())
    with pytest.raises(pdlib.ShapeError, match=r"0\.weight: exp_avg"):
        (other := nn.optim.Adam(nn.Sequential(nn.Linear(2, 2)), lr=1)).load_state_dict(adam.state_dict())
    assert other.lr == 1 and not other.state_dict()["state"]


def test_a_model_and_its_optimiser_pickled_apart():
    optimiser = nn.optim.Adam(model := network())
    loaded, apart = pickle.loads(pickle.dumps(model)), pickle.loads(pickle.dumps(optimiser))
    grads = gradients(loaded)
    with pytest.raises(pdlib.ArgumentError, match="state_dict"):
        apart.step(grads)
    together, its_optimiser = pickle.loads(pickle.dumps((model, optimiser)))
    apart.model.state_dict()
    for each in (optimiser, its_optimiser, apart):
        each.step(grads)
    assert_same(together.state_dict(), model.state_dict())
    assert_same(apart.model.state_dict(), model.state_dict())


def interrupted(action, count):
    """Whether `action` was stopped by a KeyboardInterrupt at its `count`th line in the layers' and weights' code."""
    lines = iter(range(count))

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.endswith(("optimizer.py", "holder.py", "constants.py")):
            return None
        # One at a `with` line would skip its exit, which a real signal cannot do.
        if event == "line" and frame.f_code.co_name != "replace" and next(lines, None) is None:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


def test_an_interrupted_step_changes_all_or_nothing():
    model = nn.Linear(3, 2)
    optimiser, grads = nn.optim.Adam(model, param_groups=[{"params": "bias"}, {}]), gradients(model)
    optimiser.step(grads)
    before, count = pickle.dumps((model.state_dict(), optimiser.state_dict())), 0
    while interrupted(lambda: optimiser.step(grads), count := count + 1):
        assert pickle.dumps((model.state_dict(), optimiser.state_dict())) == before
    assert count > 20 and [state["step"] for state in optimiser.state_dict()["state"].values()] == [2, 2]


def test_a_call_during_loading_sees_all_old_or_all_new_weights():
    model, x, seen = nn.Linear(1, 1), np.ones((1, 1), np.float32), set()
    model.load_state_dict({"weight": [[1]], "bias": [2]})

    def trace(frame, event, argument):
        seen.add(model(x).item())
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        model.load_state_dict({"weight": [[10]], "bias": [20]})
    finally:
        sys.settrace(before)
    assert seen == {3, 30}


def test_one_kernel_serves_every_parameter_with_a_few_calls_each():
    def step_of(*sizes):
        model = nn.Sequential(*(nn.Linear(size, size + 1) for size in sizes))
        grads = {name: np.ones(parameter.shape, np.float32) for name, parameter in model.named_parameters()}
        optimiser = nn.optim.Adam(model)
        return calls_in(lambda: optimiser.step(grads)), calls_in(lambda: optimiser.step(grads)).total()

    (_, few), (cold, many) = step_of(3), step_of(*range(4, 44, 4))
    assert not [name for name in cold if "parse_assembly" in name]
    assert many - few <= 18 * 16


def test_clipping_by_norm(rng):
    grads = {"a": normal(rng, 3, 4), "b": normal(rng, 5), "empty": np.ones(0)}
    before, norm = dict(grads), np.sqrt(sum(np.square(at, dtype=float).sum() for at in grads.values()))
    assert nn.utils.clip_grad_norm_(grads, np.inf) == pytest.approx(norm)
    assert_same(grads, before)
    assert nn.utils.clip_grad_norm_(grads, 0.5) == pytest.approx(norm)
    assert_close(grads["a"], before["a"] * 0.5 / norm)
    assert nn.utils.clip_grad_norm_({}, 1) == 0
    with pytest.raises(pdlib.ArgumentError, match="finite norm, got inf"):
        nn.utils.clip_grad_norm_({"a": [np.inf]}, 1, error_if_nonfinite=True)


def test_maximize_can_be_switched():
    model = nn.PReLU(init=1)
    optimiser = nn.optim.SGD(model, lr=0.5)
    optimiser.maximize = True
    optimiser.step({"weight": [1]})
    assert model.weight.item() == 1.5
