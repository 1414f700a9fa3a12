"""pdlib's own kernels, composed from oneDNN primitives."""
