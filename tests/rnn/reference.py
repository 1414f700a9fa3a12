"""Every cell in NumPy, straight from its formula. Complex inputs work too, which gives exact derivatives."""

import numpy as np


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(0.5 * x)


ACTIVATIONS = {"tanh": np.tanh, "relu": lambda x: x * (x.real > 0), "logistic": sigmoid}


def _product(data, weights):
    """(N, C) times (C, G, H), as (G, N, H)."""
    return data @ weights.transpose(1, 0, 2)


def _step(cell, activation, x, h, c, attention, weights_layer, weights_iter, bias, peephole, projection):
    gates = weights_layer.shape[1]
    wx, uh = _product(x, weights_layer) + bias[:gates, None], _product(h, weights_iter)
    if cell == "vanilla_rnn":
        return ACTIVATIONS[activation or "tanh"](wx[0] + uh[0]), c
    if cell == "lstm":
        i, f, g, o = wx + uh
        c = sigmoid(f + peephole[1] * c) * c + sigmoid(i + peephole[0] * c) * np.tanh(g)
        h = sigmoid(o + peephole[2] * c) * np.tanh(c)
        return h if projection is None else h @ projection, c
    update, reset = sigmoid(wx[:2] + uh[:2])
    recurrent = reset * (uh[2] + bias[3]) if cell.startswith("lbr") else (reset * h) @ weights_iter[:, 2]
    update = (1 - attention) * update
    return update * h + (1 - update) * np.tanh(wx[2] + recurrent), c


def forward(inputs, cell, direction="left2right", activation=None):
    """`dst_layer`, `dst_iter` and `dst_iter_c` in double precision."""
    given = {name: value if np.iscomplexobj(value) else value.astype(np.float64) for name, value in inputs.items()}
    (steps, batch, _), (layers, directions, state, _, hidden) = given["src_layer"].shape, given["weights_iter"].shape
    stack = layers, directions
    given = {
        "src_iter": np.zeros((*stack, batch, state)),
        "src_iter_c": np.zeros((*stack, batch, hidden)),
        "bias": np.zeros((*stack, 4, hidden)),
        "weights_peephole": np.zeros((*stack, 3, hidden)),
        "weights_projection": np.full(stack, None),
        "attention": np.zeros(steps),
    } | given
    dtype = np.result_type(*(given[name] for name in inputs))
    dst_iter, dst_iter_c, sequences = given["src_iter"].astype(dtype), given["src_iter_c"].astype(dtype), []
    names = "weights_layer", "weights_iter", "bias", "weights_peephole", "weights_projection"
    for d in range(directions):
        sequence = given["src_layer"]
        for layer in range(layers):
            h, c, output = dst_iter[layer, d], dst_iter_c[layer, d], np.empty((steps, batch, state), dtype)
            for t in range(steps)[:: -1 if d or direction == "right2left" else 1]:
                weights = (given[name][layer, d] for name in names)
                h, c = _step(cell, activation, sequence[t], h, c, given["attention"][t], *weights)
                output[t] = h
            sequence, dst_iter[layer, d], dst_iter_c[layer, d] = output, h, c
        sequences.append(sequence)
    dst_layer = sum(sequences) if direction == "bidirectional_sum" else np.concatenate(sequences, -1)
    return {"dst_layer": dst_layer, "dst_iter": dst_iter, "dst_iter_c": dst_iter_c}


def slope(inputs, name, along, diffs, **options):
    """The derivative of sum(output * diff) as the input `name` moves `along` a direction, by a complex step."""
    outputs = forward(inputs | {name: inputs[name].astype(np.float64) + 1e-30j * along}, **options)
    return (
        sum((outputs[key.removeprefix("diff_")].imag * diff.astype(float)).sum() for key, diff in diffs.items()) / 1e-30
    )
