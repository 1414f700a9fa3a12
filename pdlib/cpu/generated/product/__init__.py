"""Generated product kernels."""
