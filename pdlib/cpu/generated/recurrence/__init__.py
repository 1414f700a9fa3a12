"""Generated recurrence kernels."""
