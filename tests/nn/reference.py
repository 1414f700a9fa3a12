"""The layers in NumPy, from PyTorch's formulas. Given float64, they compute in float64."""

import itertools
import math

import numpy as np


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def softmax(x, axis=-1):
    powers = np.exp(x - np.max(x, axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def per_channel(vector, x):
    return np.reshape(vector, (-1, *[1] * (x.ndim - 2)))


def taps(x, kernel, stride=1, padding=0, dilation=1, **fill):
    """For each position in the kernel, what it sees of `x` as the window slides."""
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * len(kernel), **fill)
    for tap in itertools.product(*map(range, kernel)):
        axes = zip(tap, kernel, x.shape[2:], strict=True)
        yield tap, x[(..., *(slice(at * dilation, n - (size - 1 - at) * dilation, stride) for at, size, n in axes))]


def conv(x, weight, bias=0, groups=1, **window):
    def product(seen, matrix):
        pairs = zip(np.split(seen, groups, 1), np.split(matrix, groups), strict=True)
        return np.concatenate([np.einsum("nc...,oc->no...", *pair) for pair in pairs], 1)

    y = sum(product(seen, weight[(..., *tap)]) for tap, seen in taps(x, weight.shape[2:], **window))
    return y + per_channel(bias, y)


def conv_transpose(x, weight, bias=0, stride=1):
    sizes = [(n - 1) * stride + size for n, size in zip(x.shape[2:], weight.shape[2:], strict=True)]
    y = np.zeros((len(x), weight.shape[1], *sizes))
    for tap in itertools.product(*map(range, weight.shape[2:])):
        where = (slice(at, at + (n - 1) * stride + 1, stride) for at, n in zip(tap, x.shape[2:], strict=True))
        y[(..., *where)] += np.einsum("nc...,co->no...", x, weight[(..., *tap)])
    return y + per_channel(bias, y)


def max_pool(x, kernel, **window):
    return np.max([seen for _, seen in taps(x, kernel, **window, constant_values=-np.inf)], 0)


def avg_pool(x, kernel, **window):
    return np.mean([seen for _, seen in taps(x, kernel, **window)], 0)


def adaptive_avg_pool(x, count):
    for axis, size in enumerate(x.shape[2:], 2):
        spans = [range(at * size // count, math.ceil((at + 1) * size / count)) for at in range(count)]
        x = np.stack([x.take(span, axis).mean(axis) for span in spans], axis)
    return x


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def batch_norm(x, running_mean=None, running_var=None, weight=1, bias=0):
    if running_mean is None:
        x = standardized(x, (0, *range(2, x.ndim)))
    else:
        x = (x - per_channel(running_mean, x)) / np.sqrt(per_channel(running_var, x) + 1e-5)
    return x * per_channel(weight, x) + per_channel(bias, x)


def group_norm(x, groups, weight, bias):
    return standardized(x.reshape(len(x), groups, -1), 2).reshape(x.shape) * per_channel(weight, x) + per_channel(
        bias, x
    )


def local_response_norm(x, size, alpha):
    sums = [(x[:, max(at - size // 2, 0) : at + (size + 1) // 2] ** 2).sum(1) for at in range(x.shape[1])]
    return x / (1 + alpha / size * np.stack(sums, 1)) ** 0.75


def attention(query, key, value, offsets=0):
    return softmax(query @ key.swapaxes(-1, -2) / math.sqrt(query.shape[-1]) + offsets) @ value


def _step(layer, x, h, c, weight_ih, weight_hh, bias_ih=0, bias_hh=0, weight_hr=None):
    of_input, of_state, kind = weight_ih @ x + bias_ih, weight_hh @ h + bias_hh, type(layer).__name__
    if kind == "RNN":
        return np.tanh(of_input + of_state) if layer.nonlinearity == "tanh" else np.maximum(of_input + of_state, 0), c
    if kind == "GRU":
        reset, update, _ = sigmoid(of_input + of_state).reshape(3, -1)
        return update * h + (1 - update) * np.tanh(of_input[-len(h) :] + reset * of_state[-len(h) :]), c
    i, f, g, o = (of_input + of_state).reshape(4, -1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    h = sigmoid(o) * np.tanh(c)
    return h if weight_hr is None else weight_hr @ h, c


def recurrent(layer, weights, x, h=None, c=None, lengths=None):
    """What `layer` gives for `x` (T, N, C) with the state dict `weights`, one sequence and one step at a time."""
    (steps, batch, _), directions, size = x.shape, 1 + layer.bidirectional, layer.proj_size or layer.hidden_size
    count = layer.num_layers * directions
    h = np.zeros((count, batch, size)) if h is None else np.array(h, np.float64)
    c = np.zeros((count, batch, layer.hidden_size)) if c is None else np.array(c, np.float64)
    for depth in range(layer.num_layers):
        y = np.zeros((steps, batch, directions, size))
        for back, n in itertools.product(range(directions), range(batch)):
            suffix, at = f"_l{depth}{'_reverse' * back}", (depth * directions + back, n)
            own = {name.removesuffix(suffix): value for name, value in weights.items() if name.endswith(suffix)}
            for t in range(steps if lengths is None else lengths[n])[:: -1 if back else 1]:
                h[at], c[at] = _step(layer, x[t, n].astype(np.float64), h[at], c[at], **own)
                y[t, n, back] = h[at]
        x = y.reshape(steps, batch, directions * size)
    return x, (h, c) if type(layer).__name__ == "LSTM" else h
