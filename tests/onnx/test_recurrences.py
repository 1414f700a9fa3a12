"""RNN, GRU and LSTM in every form, against ONNX Runtime."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pdlib
from pdlib.onnx import load
from tests.onnx.support import assert_gradients, normal, proto

runtime = pytest.importorskip("onnxruntime")

FORMS = [
    ("RNN", ""),
    ("GRU", ""),
    ("LSTM", ""),
    ("RNN", 'activations=["Relu", "Tanh"]'),
    ("RNN", 'clip=0.4, activations=["Softsign", "Softplus"]'),
    ("GRU", "clip=0.4"),
    (
        "GRU",
        'linear_before_reset=1, activations=["Sigmoid", "Elu", "Sigmoid", "LeakyRelu"], activation_alpha=[0.5, 0.2]',
    ),
    ("LSTM", "clip=0.4, input_forget=1"),
    (
        "LSTM",
        'activations=["HardSigmoid", "ScaledTanh", "Affine", "Sigmoid", "Tanh", "Relu"], '
        "activation_alpha=[0.3, 0.8, 0.7], activation_beta=[0.4, 1.2, 0.1]",
    ),
    ("LSTM", "peepholes"),
]


def layer(operator, attributes, type_name="float", layout=0):
    """Both directions, with 3 inputs, 4 states, lengths and initial states."""
    rows, is_lstm = 4 * {"RNN": 1, "GRU": 3, "LSTM": 4}[operator], operator == "LSTM"
    arrays = {"w": normal(2, rows, 3), "r": normal(2, rows, 4), "b": normal(2, 2 * rows)}
    more, attributes = ", h" * is_lstm, attributes and f", {attributes}"
    if "peepholes" in attributes:
        arrays["p"], more, attributes = normal(2, 12), ", h, p", ""
    outputs = ["y", "last_h", "last_c"][: 2 + is_lstm]
    declared = ", ".join(f"{type_name}[] {name}" for name in outputs)
    text = f"""g ({type_name}[?,?,3] x, int32[n] lengths, {type_name}[?,?,4] h) => ({declared}) {{
        {", ".join(outputs)} = {operator}<hidden_size=4, direction="bidirectional", layout={layout} {attributes}>
            (x, w, r, b, lengths, h {more}) }}"""
    dtype = np.float32 if type_name == "float" else np.float64
    return proto(text, **{name: array.astype(dtype) / 3 for name, array in arrays.items()})


def feeds_of(steps):
    return {"x": normal(steps, 3, 3), "lengths": np.array([steps, 0, steps - 1], np.int32), "h": normal(2, 3, 4)}


@pytest.mark.parametrize(("type_name", "steps"), [("float", 3), ("float", 40), ("double", 3)])
@pytest.mark.parametrize(("operator", "attributes"), FORMS)
def test_every_form_with_unequal_lengths(operator, attributes, type_name, steps):
    wanted = runtime.InferenceSession(layer(operator, attributes).SerializeToString()).run(None, feeds_of(steps))
    for got, expected in zip(load(layer(operator, attributes, type_name))(**feeds_of(steps)), wanted, strict=True):
        assert got.dtype == (np.float32 if type_name == "float" else np.float64)
        assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("attributes", ["", "clip=0.4"])
def test_the_batch_may_come_first(attributes):
    x, lengths, h = feeds_of(4).values()
    y, last = load(layer("GRU", attributes))(x, lengths, h)
    turned_y, turned_last = load(layer("GRU", attributes, layout=1))(x.swapaxes(0, 1), lengths, h.swapaxes(0, 1))
    assert_allclose(turned_y, y.transpose(2, 0, 1, 3), atol=1e-6)
    assert_allclose(turned_last, last.swapaxes(0, 1), atol=1e-6)


@pytest.mark.parametrize(("operator", "attributes"), [("GRU", ""), ("LSTM", "peepholes")])
def test_gradients(operator, attributes):
    assert_gradients(load(layer(operator, attributes)), *feeds_of(2).values())


@pytest.mark.parametrize(("attributes", "type_name"), [("", "float"), ("clip=1.0", "float"), ("", "double")])
def test_a_length_past_the_end_is_refused(attributes, type_name):
    with pytest.raises(pdlib.ArgumentError, match="sequence_lens: expected whole numbers from 0 to 2, got 3"):
        load(layer("RNN", attributes, type_name))(**feeds_of(2) | {"lengths": [1, 2, 3]})


def test_no_steps_give_no_outputs():
    y, last = load(layer("RNN", "clip=1.0"))(**feeds_of(0) | {"lengths": [0, 0, 0]})
    assert (y.shape, last.shape, last.any()) == ((0, 2, 3, 4), (2, 3, 4), False)
