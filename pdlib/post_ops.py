"""Operations that a primitive applies to its result before storing it. `pdlib.Attr` takes a list of them."""

from pdlib.desc.post_ops import Binary, Depthwise, Eltwise, PostOp, Prelu, Sum

__all__ = ["Binary", "Depthwise", "Eltwise", "PostOp", "Prelu", "Sum"]
