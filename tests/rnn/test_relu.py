"""The relu cell keeps NaN in every pass, as PyTorch's does."""

import numpy as np
import pytest

import pdlib
from tests.rnn import problems
from tests.rnn.problems import DIRECTIONS, FORWARD, problem


@pytest.mark.parametrize("prop_kind", FORWARD)
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("bf16", [False, True])
def test_nan_in_the_input_reaches_the_outputs(rng, prop_kind, direction, layers, bf16):
    task = problem(rng, "vanilla_rnn", direction, activation="relu", L=layers)
    task.inputs["src_layer"][1, 0, 2] = np.nan
    task = problems.in_bf16(task) if bf16 else task
    problems.check_forward(task, task.pd(prop_kind), 3e-2 if bf16 else 2e-5)


def test_nan_reaches_the_gradients_of_the_weights_and_lets_the_others_through():
    one = np.ones((1, 1, 1, 1, 1), np.float32)
    inputs = {"src_layer": np.float32([1, np.nan, 1]).reshape(3, 1, 1), "weights_layer": one, "weights_iter": one}
    forward = pdlib.RnnFwdPD(cell="vanilla_rnn", activation="relu", dst_iter=False, **inputs)
    outputs, diff = forward.create_primitive().execute(**inputs), np.ones((3, 1, 1), np.float32)
    results = pdlib.RnnBwdPD(forward).create_primitive().execute(**inputs, **outputs, diff_dst_layer=diff)
    assert np.asarray(results["diff_src_layer"]).ravel().tolist() == [3, 2, 1]
    assert np.isnan(results["diff_weights_layer"]).all() and np.isnan(results["diff_weights_iter"]).all()
