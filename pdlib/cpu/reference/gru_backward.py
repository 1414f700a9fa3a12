"""The backward pass of one layer of any GRU cell, in NumPy, for the cases that oneDNN gets wrong."""

from typing import cast

import numpy as np

from pdlib.cpu.kernel import Kernel, Places
from pdlib.cpu.runtime.program import Program
from pdlib.desc.dtypes import Array
from pdlib.desc.kinds.rnn.declaration import DIRECTIONS, Rnn
from pdlib.desc.kinds.rnn.layouts import usual_form
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request

Arrays = dict[str, Array]

_PER_DIRECTION = ("src_iter", "weights_layer", "weights_iter", "bias", "diff_dst_iter")


def gru_backward_kernel(request: Request) -> Kernel:
    """The kernel, all in f32, for a request that has its bias and states. It runs the forward pass again."""
    op = cast(Rnn, request.op)
    in_f32 = request.with_mds({name: MemoryDesc(md.shape) for name, md in request.mds.items()})
    mds = {name: usual_form(in_f32, name) for name in request.mds}

    def emit(program: Program, at: Places) -> None:
        program.add_python(lambda: _backward(op, {name: at[name].view(md) for name, md in mds.items()}))

    return Kernel("pdlib:gru", mds, emit)


@np.errstate(all="ignore")  # as in oneDNN, inf and NaN arise without a warning
def _backward(op: Rnn, tensors: Arrays) -> None:
    x, size = tensors["src_layer"], tensors["src_iter"].shape[-1]
    attention = tensors.get("attention", np.zeros((len(x), 1, 1), np.float32))
    tensors["diff_src_layer"][...] = 0
    for d in range(DIRECTIONS[op.direction]):
        order = slice(None, None, -1 if d or op.direction == "right2left" else 1)
        start = d * size if op.direction == "bidirectional_concat" else 0
        diff_dst = tensors["diff_dst_layer"][order, :, start : start + size]
        own = {name: tensors[name][0, d] for name in _PER_DIRECTION}
        diff_x, diff_attention, gradients = _one_direction(
            op.cell.startswith("lbr"), x[order], attention, diff_dst, own
        )
        tensors["diff_src_layer"][order] += diff_x
        if "attention" in tensors:
            tensors["diff_attention"][...] = diff_attention
        for name, gradient in gradients.items():
            tensors[f"diff_{name}"][0, d] = gradient.reshape(own[name].shape)


def _one_direction(
    is_lbr: bool, x: Array, attention: Array, diff_dst: Array, own: Arrays
) -> tuple[Array, Array, Arrays]:
    """The gradients of `x`, of `attention` and of the tensors that are the direction's own."""
    size, bias, kept = diff_dst.shape[-1], own["bias"].ravel(), 1 - attention
    w, u = (own[name].reshape(-1, 3 * size) for name in ("weights_layer", "weights_iter"))
    u_gates, u_new = np.split(u, [2 * size], -1)
    wx_gates, wx_new = np.split(np.tensordot(x, w, 1) + bias[: 3 * size], [2 * size], -1)

    # For each step: the state before it, its gates, what the reset gate multiplies, and the state's gradient after it.
    h, update, reset, new, gated, diff_h = np.empty((6, *diff_dst.shape), np.float32)
    state = own["src_iter"]
    for t in range(len(x)):
        gates = 0.5 + 0.5 * np.tanh(0.5 * (wx_gates[t] + state @ u_gates))
        h[t], update[t], reset[t] = state, gates[:, :size], gates[:, size:]
        gated[t] = state @ u_new + bias[3 * size :] if is_lbr else state
        new[t] = np.tanh(wx_new[t] + (reset[t] * gated[t] if is_lbr else (reset[t] * state) @ u_new))
        state = new[t] + kept[t] * update[t] * (state - new[t])

    carried = kept * update
    new_slope, reset_slope = (1 - carried) * (1 - new * new), gated * reset * (1 - reset)
    update_slope = (h - new) * carried * (1 - update)
    diff_sums = np.empty((*h.shape[:2], 3 * size), np.float32)
    diff_gates, diff_new = np.split(diff_sums, [2 * size], -1)
    diff_state = own["diff_dst_iter"]
    for t in reversed(range(len(x))):
        diff_h[t] = diff_state + diff_dst[t]
        diff_new[t] = diff_h[t] * new_slope[t]
        diff_product = diff_new[t] if is_lbr else diff_new[t] @ u_new.T  # of reset * gated
        diff_gates[t] = np.hstack([diff_h[t] * update_slope[t], diff_product * reset_slope[t]])
        diff_gated = diff_product * reset[t]
        diff_state = diff_h[t] * carried[t] + diff_gates[t] @ u_gates.T
        diff_state += diff_gated @ u_new.T if is_lbr else diff_gated

    diff_u_new = _outer(h, diff_new * reset) if is_lbr else _outer(reset * h, diff_new)
    gradients = {
        "src_iter": diff_state,
        "weights_layer": _outer(x, diff_sums),
        "weights_iter": np.hstack([_outer(h, diff_gates), diff_u_new]),
        "bias": (np.dstack([diff_sums, diff_new * reset]) if is_lbr else diff_sums).sum((0, 1)),
    }
    return np.tensordot(diff_sums, w.T, 1), (diff_h * (new - h) * update).sum(-1, keepdims=True), gradients


def _outer(one: Array, other: Array) -> Array:
    """The outer product of the channels, summed over steps and batch."""
    return np.tensordot(one, other, ((0, 1), (0, 1)))
