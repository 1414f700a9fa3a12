"""oneDNN's own kernels as an entry of the implementation list, and the faults that they are kept from."""
