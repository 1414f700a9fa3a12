"""Float64 NumPy versions of inner product and of post-ops."""

import numpy as np

from pdlib import post_ops

ELTWISE = {"relu": lambda x: np.maximum(x, 0), "tanh": np.tanh, "abs": np.abs, "square": np.square}
BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def f64(value):
    return np.asarray(value).astype(np.float64)


def inner_product(src, weights, bias=0.0, **others):
    axes = list(range(1, np.ndim(src)))
    return np.tensordot(f64(src), f64(weights), (axes, axes)) + f64(bias)


def inner_product_gradients(src, weights, diff_dst):
    return {
        "diff_src": np.tensordot(f64(diff_dst), f64(weights), (1, 0)),
        "diff_weights": np.tensordot(f64(diff_dst), f64(src), (0, 0)),
        "diff_bias": f64(diff_dst).sum(0),
    }


def after_post_ops(result, chain, arguments):
    """`result` once `chain` has run, with operands and the old dst taken from `arguments`."""
    result = f64(result)
    for post_op in chain:
        match post_op:
            case post_ops.Eltwise(algorithm):
                result = ELTWISE[algorithm](result)
            case post_ops.Binary(algorithm, _, name):
                result = BINARY[algorithm](result, f64(arguments[name]))
            case post_ops.Sum(scale):
                result = result + scale * f64(arguments["dst"])
    return result
