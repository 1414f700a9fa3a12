"""Stream a sequence through a two-layer LSTM one step at a time, as live audio or a decoder would."""

import numpy as np

import pdlib

STEPS, BATCH, SIZE, LAYERS = 20, 1, 64, 2

rng = np.random.default_rng(0)
sequence = rng.standard_normal((STEPS, BATCH, SIZE), np.float32)
parameters = {
    "weights_layer": rng.standard_normal((LAYERS, 1, SIZE, 4, SIZE), np.float32) / SIZE**0.5,
    "weights_iter": rng.standard_normal((LAYERS, 1, SIZE, 4, SIZE), np.float32) / SIZE**0.5,
    "bias": rng.standard_normal((LAYERS, 1, 4, SIZE), np.float32),
}

# One frame in, one frame out, and the states that carry the past.
x, y = np.zeros((2, 1, BATCH, SIZE), np.float32)
h, c = np.zeros((2, LAYERS, 1, BATCH, SIZE), np.float32)

pd = pdlib.RnnFwdPD(cell="lstm", src_layer=x, src_iter=h, src_iter_c=c, **parameters, prop_kind="forward_inference")
print(pd)

# Pack the weights once. With each state as both input and output, a call moves the stream on by one step.
packed = {name: pd.pack(name, value) for name, value in parameters.items()}
step = pd.create_primitive().bind(
    src_layer=x, dst_layer=y, src_iter=h, dst_iter=h, src_iter_c=c, dst_iter_c=c, **packed
)

streamed = np.empty_like(sequence)
for t, frame in enumerate(sequence):
    x[0] = frame
    step()
    streamed[t] = y[0]

whole = pdlib.RnnFwdPD(cell="lstm", src_layer=sequence, **parameters, prop_kind="forward_inference")
expected = np.asarray(whole.create_primitive().execute(src_layer=sequence, **parameters)["dst_layer"])
np.testing.assert_allclose(streamed, expected, atol=1e-5)
print(f"{STEPS} single steps match one call on the whole sequence to {np.abs(streamed - expected).max():.0e}")
