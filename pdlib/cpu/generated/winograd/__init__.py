"""Winograd convolution, composed from oneDNN's matmuls and reorders.

A tile of m x m outputs takes (m + 2)**2 multiplications for each pair of channels, where direct convolution takes
9 * m**2. Data and weights are transformed, multiplied position by position in one batched matmul, and transformed back.
"""
