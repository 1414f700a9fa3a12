"""Random programs give PyTorch's gradients at every size."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.graph.programs import Program
from tests.support import normal

torch = pytest.importorskip("torch")

UNDER_NUMPY_NAMES = SimpleNamespace(
    **vars(torch)
    | {
        "astype": lambda x, dtype: x.to(dtype),
        "floor_divide": lambda x, divisor: torch.div(x, divisor, rounding_mode="floor"),
        "flip": lambda x, axis: torch.flip(x, [axis]),
        "repeat": torch.repeat_interleave,
        "pad": lambda x, widths: torch.nn.functional.pad(x, [width for pair in widths[::-1] for width in pair]),
        "max": torch.amax,
        "min": torch.amin,
        "var": lambda x, axis, keepdims: torch.var(x, axis, correction=0, keepdim=keepdims),
        "std": lambda x, axis, keepdims: torch.std(x, axis, correction=0, keepdim=keepdims),
        "take_along_axis": torch.take_along_dim,
    }
)


def as_tensor(array):
    return (
        torch.tensor(array, dtype=torch.float64, requires_grad=True) if array.dtype.kind == "f" else torch.tensor(array)
    )


@pytest.mark.parametrize("seed", range(1000, 1150))
def test_gradients_at_several_sizes(seed):
    program = Program(seed)
    model = program.model()
    for size in program.sizes:
        y, backward = model.vjp(*program.inputs[size])
        program.assert_results(y, size)
        dy = tuple(np.asarray(normal(program.rng, *at.shape)) if at.dtype.kind == "f" else None for at in y)
        dx, grads = backward(dy)
        inputs = [as_tensor(array) for array in program.inputs[size]]
        parameters = {name: as_tensor(array) for name, array in program.parameters.items()}
        results = program.run(UNDER_NUMPY_NAMES, inputs, parameters)
        loss = sum((at * torch.tensor(seed)).sum() for at, seed in zip(results, dy, strict=True) if seed is not None)
        (loss + 0 * inputs[0].sum()).backward()
        pairs = [
            *zip(dx if len(inputs) > 1 else [dx], inputs, strict=True),
            *((grads[n], parameters[n]) for n in grads),
        ]
        for actual, tensor in pairs:
            if tensor.requires_grad:
                expected = np.zeros(tensor.shape) if tensor.grad is None else tensor.grad.numpy()
                np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max(initial=1))
