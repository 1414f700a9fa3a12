"""Functions with many modes, and multi-head attention, beside PyTorch's."""

import numpy as np
import pytest

from pdlib.nn import functional as F
from tests.graph.support import Function
from tests.support import normal
from tests.torch.test_layers import compare, torch, twins

RESIZES = [
    (mode, shape, target | corners)
    for mode, shape in [
        ("nearest", (2, 3, 5, 7)),
        ("nearest-exact", (2, 3, 7)),
        ("area", (1, 2, 5, 7)),
        ("linear", (2, 3, 7)),
        ("bilinear", (2, 3, 5, 7)),
        ("trilinear", (1, 2, 3, 4, 5)),
        ("bicubic", (1, 2, 5, 7)),
    ]
    for target in [{"size": 4}, {"scale_factor": 3}, {"scale_factor": 1.7}]
    for corners in [{}, {"align_corners": True}][: 1 + (mode[:2] in ("bi", "li") and "size" in target)]
]
CALLS = [
    *(("interpolate", shape, {"mode": mode} | options) for mode, shape, options in RESIZES),
    ("interpolate", (1, 2, 5, 7), {"mode": "bilinear", "scale_factor": (1.1, 0.5)}),
    ("interpolate", (1, 2, 7), {"mode": "linear", "scale_factor": 1.7, "recompute_scale_factor": True}),
    ("interpolate", (1, 2, 7), {"mode": "linear", "size": 1, "align_corners": True}),
    ("pad", (2, 3, 4), {"pad": (1, 2, -1, 1), "value": 1.5}),
    *(("pad", (2, 3, 5, 6), {"pad": [2, -1, 0, 3], "mode": mode}) for mode in ("reflect", "replicate", "circular")),
    *(("normalize", (3, 4, 5), {"p": p, "dim": dim}) for p, dim in [(2, 1), (1, -1), (3, (1, 2)), (np.inf, 0)]),
    ("softplus", (4, 5), {"beta": 2, "threshold": 1}),
]


@pytest.mark.parametrize(("name", "shape", "options"), CALLS, ids=str)
def test_function(rng, name, shape, options):
    ours = Function(lambda x: getattr(F, name)(x, **options))
    theirs = getattr(torch.nn.functional, name)
    compare(rng, ours, torch.nn.Module(), normal(rng, *shape), call=lambda x: theirs(x, **options))


def test_grouped_query_attention(rng):
    def attend(library):
        return lambda *arrays: library.scaled_dot_product_attention(*arrays, is_causal=True, enable_gqa=True)

    arrays = [normal(rng, 2, heads, 5, 4) for heads in (6, 2, 2)]
    compare(rng, Function(attend(F)), torch.nn.Module(), *arrays, call=attend(torch.nn.functional))


@pytest.mark.filterwarnings("ignore:Support for mismatched")
@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(
    ("options", "masks", "batch"),
    [
        ({}, "", (3,)),
        ({"batch_first": True}, "padding causal", (3,)),
        ({"bias": False}, "causal", (3,)),
        ({"kdim": 5, "vdim": 3}, "heads padding", (3,)),
        ({"add_bias_kv": True, "add_zero_attn": True}, "padding", ()),
    ],
    ids=str,
)
def test_multihead_attention(rng, options, masks, batch, need_weights):
    ours, theirs = twins(rng, lambda library: library.MultiheadAttention(8, 2, **options))
    shapes = [(4, 8), (6, options.get("kdim", 8)), (6, options.get("vdim", 8))]
    arrays = [normal(rng, *((*batch, n) if "batch_first" in options else (n, *batch)), size) for n, size in shapes]
    given = {"need_weights": need_weights, "average_attn_weights": "heads" not in masks}
    if "padding" in masks:
        given["key_padding_mask"] = np.arange(6) >= rng.integers(1, 6, (*batch, 1))
    if "causal" in masks:
        given |= {"attn_mask": ~np.tri(4, 6, dtype=bool), "is_causal": True}
    if "heads" in masks:
        given["attn_mask"] = normal(rng, 6, 4, 6).astype(np.float64)
    tensors = {name: torch.tensor(at) if isinstance(at, np.ndarray) else at for name, at in given.items()}
    ours.forward = lambda *arrays, **given: type(ours).forward(ours, *arrays, **given)[: 1 + need_weights]
    compare(rng, ours, theirs, *arrays, call=lambda *inputs: theirs(*inputs, **tensors)[: 1 + need_weights], **given)
