"""Faults that pdlib avoids by how it asks oneDNN. The code that does so tests the named records."""

from pdlib.cpu.onednn.faults.record import Fault, is_int8, tensor
from pdlib.desc.checks import Shape


def _fits_both_orders(shape: Shape) -> bool:
    """Whether channels-first and channels-last data of this shape lie alike."""
    return shape[1] == 1 or max(shape[2:]) == 1


ONE_LAYOUT = Fault(
    when="tensors in different layouts, or with gaps, in any kind but convolution, inner product, matmul, RNN, "
    "reorder, concat and sum",
    condition=lambda request: (
        request.kind not in ("convolution", "inner_product", "matmul", "rnn", "reorder", "concat", "sum")
    ),
    reason="eltwise, softmax, norms, LRN, PReLU and deconvolution index them all alike: wrong values, heap corruption",
    remedy="reorders to one dense layout",
)
WORKSPACE_FOLLOWS_LAYOUT = Fault(
    when="a backward pass in another layout than the pass that wrote its workspace, RNNs aside",
    condition=lambda request: request.kind != "rnn" and request.hint and "workspace" in request.hint.mds,
    reason="it reads the workspace in its own layout",
    remedy="runs in the forward layout, between reorders",
)
FOREIGN_WORKSPACE = Fault(
    kinds=("lrn",),
    kernel="jit",
    when="backward, and another kernel wrote the workspace",
    condition=lambda request: request.hint,
    reason="it reads that workspace, which has the same size and other contents",
)
UNREAD_SHIFT = Fault(
    kinds=("layer_normalization",),
    when="backward with `shift`",
    condition=lambda request: "diff_shift" in request.mds,
    reason="3.2 rejects the call unless it gets `shift`, which the pass does not read",
    remedy="passes a stand-in",
)
STRIDES_CHOOSE_KERNEL = Fault(
    kinds=("pooling", "lrn", "resampling", "batch_normalization", "group_normalization", "convolution"),
    when="axes of size 1; in a convolution, only going backward to the data",
    condition=lambda request: request.kind != "convolution" or request.prop_kind == "backward_data",
    reason="it picks a kernel by their strides, and then shares one cache entry between such kernels",
    remedy="always gives them the same strides",
)
STRIDES_CHOOSE_WEIGHTS = Fault(
    kinds=("convolution", "deconvolution"),
    when="int8 data of one pixel or one channel, with the strides of channels-first data",
    condition=lambda request: is_int8(request) and _fits_both_orders(tensor(request, "src").shape),
    reason="its gemm kernel takes weights for that layout, and reads them as if they were for channels-last data",
    remedy="gives the data the strides of channels-last",
)
STRIDE_AS_LEADING_DIMENSION = Fault(
    kinds=("matmul", "inner_product"),
    when="an unusual stride on an axis of size 1; in an inner product, only going backward",
    condition=lambda request: request.kind == "matmul" or not request.is_fwd,
    reason="it takes the stride for a leading dimension",
    remedy="makes the stride regular",
)
CACHE_CONFUSES_KERNELS = Fault(
    when="two requests that differ only in the strides of size-1 axes",
    reason="its primitive cache may answer with the other's kernel, which overruns this one's scratchpad",
    remedy="compares each new primitive's kernel and scratchpad size with its descriptor's; on a mismatch, "
    "empties the cache and creates it again",
)

WORKAROUNDS = [
    ONE_LAYOUT,
    WORKSPACE_FOLLOWS_LAYOUT,
    FOREIGN_WORKSPACE,
    UNREAD_SHIFT,
    STRIDES_CHOOSE_KERNEL,
    STRIDES_CHOOSE_WEIGHTS,
    STRIDE_AS_LEADING_DIMENSION,
    CACHE_CONFUSES_KERNELS,
    # What is done about the rest needs no test of the request: it is always done, or done when oneDNN refuses.
    Fault(
        when="a post-op operand along one axis, with gaps or padding",
        reason="it reads the operand as dense",
        remedy="reorders it to a dense vector",
    ),
    Fault(
        kinds=("pooling",),
        when="padding of the kernel's extent or more; a kernel beyond the padded input",
        reason="it returns garbage",
        remedy="`ShapeError`",
    ),
    Fault(
        kinds=("reorder",),
        when="packing transposed int8 weights",
        reason="3.2 leaves their compensation unwritten",
        remedy="transposes them first",
    ),
    Fault(
        kinds=("reorder",),
        when="scales along axes that are not neighbours",
        reason="it misreads the scales",
        remedy="`ArgumentError`",
    ),
    Fault(
        kinds=("reorder",),
        when="between bf16, f16 and integers",
        reason="it refuses some pairs",
        remedy="goes through f32",
        is_limit=True,
    ),
    Fault(
        kinds=("group_normalization",),
        before=(3, 3),
        when="always",
        reason="it has no such kind",
        remedy="runs a kernel of its own",
        is_limit=True,
    ),
    Fault(
        kinds=("reduction", "eltwise"),
        when="a reduction that reduces nothing; the gradient of `round`",
        reason="it refuses",
        remedy="computes them",
        is_limit=True,
    ),
    Fault(
        kinds=("deconvolution",),
        when="an output that reaches past the last tap",
        reason="it refuses some",
        remedy="extends the source with zeros",
        is_limit=True,
    ),
    Fault(kinds=("inner_product",), when="zero points", reason="it refuses", remedy="runs a matmul", is_limit=True),
    Fault(kinds=("binary",), when="s32", reason="it rounds through f32", remedy="`DTypeError`", is_limit=True),
    Fault(
        when="the library's own scratchpad, on another thread than the one that made the primitive",
        reason="it crashes",
        remedy="always brings its own",
        is_limit=True,
    ),
    Fault(
        when="OpenMP may send fewer threads: `OMP_DYNAMIC`, `OMP_THREAD_LIMIT`, `OMP_MAX_ACTIVE_LEVELS=0`",
        reason="it leaves the missing threads' work undone",
        remedy="plans within the limits, and turns dynamic threads off for the call",
    ),
    Fault(
        when="`fork` after first use",
        reason="the child waits for OpenMP's threads, which it does not have",
        remedy="stops those threads before the fork",
        is_limit=True,
    ),
]
