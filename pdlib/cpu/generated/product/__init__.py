"""Inner product, matmul and convolution as one product of matrices.

`problem` reads a request as matrices, `blocking` cuts the work up, and `driver` walks the blocks. It calls subroutines
that are compiled apart from it: `multiply` for a tile of sums, `finish` for bias and epilogue, and `packing` and
`windows` for operands that a tile cannot read where they are. In bf16 and int8, a tile takes a word of 32 bits where it
would take an f32, and `rounding` makes those words.
"""
