"""A formula that a product applies to each element of its result before storing it."""

from attrs import frozen

from pdlib.desc.array_ops.terms import Term


@frozen
class Epilogue:
    """In `term`, source 0 is the product with its bias, and source `i` is the argument `operands[i - 1]`.

    Operands have as many axes as dst and broadcast to it. Unlike a post-op, a term keeps NaN and its relative error.
    """

    term: Term
    operands: tuple[str, ...] = ()
