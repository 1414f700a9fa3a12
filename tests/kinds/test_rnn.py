"""RNNs in each pass, against float64. tests/rnn has the optional tensors, layouts, narrow types and known answers."""

import pytest

from tests.rnn.problems import check_backward, check_forward, each_cell_and_direction, problem


@pytest.fixture(params=list(each_cell_and_direction()), ids=lambda options: "-".join(map(str, options)))
def task(request, rng):
    cell, activation, direction, layers = request.param
    return problem(rng, cell, direction, activation=activation, L=layers)


def test_forward_inference(task):
    check_forward(task, task.pd("forward_inference"))


def test_forward_training(task):
    check_forward(task, task.pd("forward_training"))


def test_backward(rng, task):
    check_backward(rng, task, task.pd())
