"""oneDNN's RNN kernels."""
