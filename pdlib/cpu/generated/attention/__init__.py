"""Generated attention kernels."""
