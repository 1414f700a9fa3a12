"""Generated expression kernels."""
