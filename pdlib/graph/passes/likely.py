"""Asks the engine which kernel a product would get at the sizes of the traced call."""

from collections.abc import Container, Mapping

from pdlib.cpu.engine import fastest
from pdlib.cpu.kernel import Kernel
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import Descs
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError
from pdlib.graph.node import Node, Type, with_sizes
from pdlib.graph.sizes import hint

_IMAGES = ("src", "dst", "diff_src", "diff_dst")


def likely_kernel(node: Node) -> tuple[Request, Kernel] | None:
    """The node's request and its kernel, or None if there is no fast one.

    As in a plan, a convolution's images are channels-last unless only other layouts have a fast kernel.
    """
    return (_answer(node, _IMAGES) if isinstance(node.op, Convolution) else None) or _answer(node, ())


def _answer(node: Node, channels_last: Container[str]) -> tuple[Request, Kernel] | None:
    def described(types: Mapping[str, Type]) -> Descs:
        mds = {
            name: MemoryDesc.from_layout(tuple(max(hint(size), 1) for size in shape), data_type)
            for name, (shape, data_type) in types.items()
        }
        return {name: md.channels_last() if name in channels_last else md for name, md in mds.items()}

    op, tensors = with_sizes(node.op, hint), {**node.inputs, **node.outputs}
    mds = described({name: value.type for name, value in tensors.items()})
    forward = Request(op, "forward_training", described(node.forward)) if node.forward else None
    try:
        forward_kernel = fastest(forward) if forward else None
        request = Request(op, node.prop_kind, mds, node.attr, forward, forward_kernel, node.epilogue)
        kernel = fastest(request)
    except UnimplementedError:
        return None
    return None if kernel.is_slow else (request, kernel)
