"""The faults of RNNs. `pdlib.cpu.onednn.rnn` works around them, but for what the kind's declaration refuses."""

from typing import cast

from pdlib.cpu.onednn.faults.record import Fault
from pdlib.cpu.runtime.program import aligned
from pdlib.desc.kinds.rnn.declaration import Rnn
from pdlib.desc.request import Request

_RNN = ("rnn",)


def _op(request: Request) -> Rnn:
    return cast(Rnn, request.op)


def widest_projection(request: Request) -> int:
    """The gates of one sample, padded to whole cache lines."""
    *_, gates, hidden = request.mds["weights_iter"].shape
    return aligned(4 * gates * hidden) // 4


def projected_size(request: Request) -> int:
    """The channels that come out of the projection, or 0 if there is none."""
    return request.mds["weights_projection"].shape[-1] if "weights_projection" in request.mds else 0


def _has_wide_gru_input(request: Request) -> bool:
    *_, channels, gates, hidden = request.mds["weights_layer"].shape
    return not request.is_fwd and _op(request).cell == "gru" and channels > gates * hidden


SPOILED_WORKSPACE = Fault(
    kinds=_RNN,
    when="backward",
    reason="it overwrites its workspace",
    remedy="refuses a workspace that is used up",
    is_limit=True,
)
SHARED_STATES = Fault(
    kinds=_RNN, when="states that share a buffer", reason="its results are wrong", remedy="copies the input"
)
SATURATED_SUM = Fault(
    kinds=_RNN,
    when="int8 with `bidirectional_sum`",
    condition=lambda request: request.data_type == "u8" and _op(request).direction == "bidirectional_sum",
    reason="it adds the directions in u8, where they saturate",
    remedy="adds them in f32",
)
AUGRU_GRADIENTS = Fault(
    kinds=_RNN,
    when="AUGRU backward",
    condition=lambda request: not request.is_fwd and "attention" in request.mds,
    reason="it takes the slope of the update gate after attention has scaled it: wrong gradients",
    remedy="NumPy",
)
WIDE_GRU_INPUT = Fault(
    kinds=_RNN,
    since=(3, 3),
    when="GRU backward with an input wider than its gates",
    condition=_has_wide_gru_input,
    reason="it writes rows as wide as the input into scratch for rows as wide as the gates, and overruns it",
    remedy="NumPy",
)
WIDE_PROJECTION = Fault(
    kinds=_RNN,
    before=(3, 13),
    when="LSTM backward with a projection wider than the gates",
    condition=lambda request: not request.is_fwd and projected_size(request) > widest_projection(request),
    reason="before 3.13 it computes wrong gradients for a projection wider than the gates",
    remedy="refuses",
)
BF16_PROJECTION = Fault(
    kinds=_RNN,
    when="a bf16 LSTM projection",
    condition=lambda request: "weights_projection" in request.mds,
    reason="its results are wrong",
    remedy="runs in f32",
)
BLOCKED_ATTENTION = Fault(
    kinds=_RNN,
    when="AUGRU with open weights, which lead to the `brgemm` kernel",
    condition=lambda request: "attention" in request.mds,
    reason="it gives each block of the batch the first block's attention",
    remedy="asks for plain weights",
)
SHORT_SCRATCH = Fault(
    kinds=_RNN,
    kernel="brgemm",
    when="GRU",
    condition=lambda request: _op(request).cell == "gru",
    reason="its list of blocks for each thread takes twice the scratch that it asks for",
    remedy="adds spare scratch",
)
LOST_NAN = Fault(
    kinds=_RNN,
    when="the relu cell",
    condition=lambda request: _op(request).cell == "vanilla_rnn" and _op(request).activation == "relu",
    reason="its relu turns NaN into 0",
    remedy="runs a kernel of its own",
    is_limit=True,
)

WORKAROUNDS = [
    LOST_NAN,
    SPOILED_WORKSPACE,
    SHARED_STATES,
    SATURATED_SUM,
    AUGRU_GRADIENTS,
    WIDE_GRU_INPUT,
    WIDE_PROJECTION,
    BF16_PROJECTION,
    BLOCKED_ATTENTION,
    SHORT_SCRATCH,
    Fault(kinds=_RNN, when="LSTM with an s8 source", reason="its results are wrong without AMX", remedy="`DTypeError`"),
    Fault(
        kinds=_RNN,
        when="backward without initial states",
        reason="its `diff_weights_iter` is wrong",
        remedy="passes zeros",
    ),
    Fault(
        kinds=_RNN,
        when="weights, some open and some pinned, or packed for another size or thread count",
        reason="it misreads them",
        remedy="asks for all open or all plain, and repacks from the plain values",
    ),
    Fault(
        kinds=_RNN,
        when="attention, int8 data or backward data that is not `tnc`",
        reason="it ignores the strides, or refuses",
        remedy="reorders",
    ),
    Fault(
        kinds=_RNN,
        when="AUGRU in several layers or not left to right; several layers whose input and output sizes differ",
        reason="it refuses",
        remedy="raises an error that says so",
        is_limit=True,
    ),
]
