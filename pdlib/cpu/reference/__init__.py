"""Kernels in NumPy: the last entry of the implementation list."""
