"""Winograd convolution.

A tile of m x m outputs takes (m + 2)**2 multiplications for each pair of channels, where direct convolution takes
9 * m**2. The patch of data under a tile and the weights are transformed to that many *positions*, multiplied position
by position, and transformed back. A pass *reads* the channels that it sums over, and *writes* the others.
"""
