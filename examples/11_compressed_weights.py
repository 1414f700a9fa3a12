"""Multiply f32 activations by weights that stay in 4 bits, as language models store theirs.

Each run of 32 weights in a column shares a scale and a zero point. The kernel expands them as it reads them, so the
f32 matrix never exists in memory. This needs oneDNN 3.5 or later; with an older one the example prints the refusal.
"""

import sys

import ml_dtypes
import numpy as np

import pdlib

DEPTH, COLUMNS, GROUP = 1024, 512, 32


def compress(weights):
    """u4 weights, with the scale and zero point that map each group's range onto 0 to 15."""
    groups = weights.reshape(-1, GROUP, COLUMNS)
    low, high = np.minimum(groups.min(1), 0), np.maximum(groups.max(1), 0)
    scale = (high - low) / 15
    zero_point = np.rint(-low / scale)
    levels = np.rint(groups / scale[:, None] + zero_point[:, None]).clip(0, 15)
    return levels.reshape(weights.shape).astype(ml_dtypes.uint4), scale, zero_point.astype(np.uint8)


rng = np.random.default_rng(0)
weights = rng.standard_normal((DEPTH, COLUMNS), np.float32)
levels, scale, zero_point = compress(weights)

both_axes = 0b11
attr = pdlib.Attr(
    scales={"weights": both_axes},
    zero_points={"weights": both_axes},
    groups={"weights_scale": (GROUP, 1), "weights_zero_point": (GROUP, 1)},
    dtypes={"weights_zero_point": "u8"},
)
try:
    pd = pdlib.MatmulPD((1, DEPTH), levels, attr=attr, runtime_dims="M")
except pdlib.UnimplementedError as refusal:
    print(next(line.strip() for line in str(refusal).splitlines() if "onednn:" in line))
    print("conda-forge has a recent one: see docs/installation.md.")
    sys.exit()

print(pd)
packed, primitive = pd.pack("weights", levels), pd.create_primitive()
print(f"The weights take {weights.nbytes / (packed.nbytes + scale.nbytes + zero_point.nbytes):.1f} times less room.")

expanded = (levels.astype(np.float64) - zero_point.repeat(GROUP, 0)) * scale.repeat(GROUP, 0)
for rows in (1, 100):
    x = rng.standard_normal((rows, DEPTH), np.float32)
    y = np.asarray(primitive.execute(src=x, weights=packed, weights_scale=scale, weights_zero_point=zero_point)["dst"])
    loss = np.linalg.norm(y - x @ weights) / np.linalg.norm(x @ weights)
    print(f"{rows} row(s): NumPy and pdlib differ by {np.abs(y - x @ expanded).max():.1e}; 4 bits lose {loss:.1%}.")
