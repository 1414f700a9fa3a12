"""Small ONNX models, written in ONNX's text format."""

import numpy as np
import onnx
from numpy.testing import assert_allclose

from pdlib.onnx import load


def proto(text, opset=18, **arrays):
    """`text` is a graph and any functions, and `arrays` are its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(at), name) for name, at in arrays.items())
    return model


def model_of(text, opset=18, **arrays):
    return load(proto(text, opset, **arrays))


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def f32(*values):
    return np.array(values, np.float32)


def assert_gradients(model, *arguments, step=3e-3):
    """Compare `vjp` with central differences of plain calls, along a random direction for each input and parameter."""

    def listed(results):
        return list(results) if isinstance(results, tuple) else [results]

    def loss(arguments, state):
        model.load_state_dict(state)
        return sum(np.vdot(y.astype(float), dy) for y, dy in zip(listed(model(*arguments)), seeds, strict=True))

    state, (results, backward) = model.state_dict(), model.vjp(*arguments)
    for got, wanted in zip(listed(results), listed(model(*arguments)), strict=True):
        assert_allclose(got, wanted, rtol=1e-5, atol=1e-5, strict=True)
    seeds = [normal(*y.shape, seed=1 + position) for position, y in enumerate(listed(results))]
    dx, gradients = backward(tuple(seeds) if len(seeds) > 1 else seeds[0])
    assert list(gradients) == [name for name, _ in model.named_parameters()]
    for key, gradient in [*enumerate(listed(dx)), *gradients.items()]:
        values = dict(enumerate(arguments)) | state
        if np.asarray(values[key]).dtype == np.float32:
            direction, losses = normal(*gradient.shape, seed=9), []
            for sign in (1, -1):
                moved = values | {key: values[key] + sign * step * direction}
                losses.append(loss([moved[at] for at in range(len(arguments))], {name: moved[name] for name in state}))
            wanted = (losses[0] - losses[1]) / (2 * step)
            assert_allclose(np.vdot(gradient, direction), wanted, rtol=1e-2, atol=2e-3, err_msg=str(key))
    model.load_state_dict(state)
