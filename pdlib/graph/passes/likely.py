"""Asks the engine which kernel a product would get at the sizes of the traced call."""

from collections.abc import Mapping

from pdlib.cpu.engine import fastest
from pdlib.cpu.kernel import Kernel
from pdlib.desc.kinds.product import Product
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import Descs
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError
from pdlib.graph.node import Node, Type, with_sizes
from pdlib.graph.sizes import hint


def likely_kernel(node: Node) -> tuple[Request, Kernel] | None:
    """The node's request and its kernel, or None if there is no fast one."""
    assert isinstance(node.op, Product)
    op, mds = with_sizes(node.op, hint), _open({name: at.type for name, at in {**node.inputs, **node.outputs}.items()})
    forward = Request(op, "forward_training", _open(node.forward)) if node.forward else None
    try:
        forward_kernel = fastest(forward) if forward else None
        request = Request(op, node.prop_kind, mds, node.attr, forward, forward_kernel, node.epilogue)
        kernel = fastest(request)
    except UnimplementedError:
        return None
    return None if kernel.is_slow else (request, kernel)


def _open(types: Mapping[str, Type]) -> Descs:
    return {
        name: MemoryDesc.from_layout(tuple(max(hint(size), 1) for size in shape), data_type)
        for name, (shape, data_type) in types.items()
    }
