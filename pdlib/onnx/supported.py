"""Refuses a file with operators that nothing here computes."""

from collections.abc import Sequence

import onnx

from pdlib.errors import UnimplementedError
from pdlib.onnx import reference
from pdlib.onnx.between_plans import IN_NUMPY
from pdlib.onnx.control import CONTROL
from pdlib.onnx.graph import OnnxNode, printable
from pdlib.onnx.operators import RULES
from pdlib.onnx.parser import OLDEST_OPSET


def expect_supported(nodes: Sequence[OnnxNode]) -> None:
    """One error for all of them."""
    kinds = {(node.name, node.opsets.get(node.domain)): node for node in nodes}
    missing = [f"{printable(name)} (opset {opset})" for (name, opset), node in kinds.items() if not _is_supported(node)]
    if missing:
        raise UnimplementedError(
            f"model: expected ONNX's own operators as they are from opset {OLDEST_OPSET} on, "
            f"got {len(missing)} that are not supported: {', '.join(sorted(missing))}"
        )


def _is_supported(node: OnnxNode) -> bool:
    if not reference.is_defined(node):
        return bool(node.domain) and node.domain in node.opsets and node.name in RULES
    if not node.domain and node.opset < OLDEST_OPSET and not _has_kept_its_meaning(node):
        return False
    return node.name in RULES or node.name in CONTROL or node.name in IN_NUMPY or reference.is_implemented(node)


def _has_kept_its_meaning(node: OnnxNode) -> bool:
    """Whether an operator from before the oldest opset means the same in that."""
    is_left = onnx.defs.has(node.operator, OLDEST_OPSET)
    return is_left and onnx.defs.get_schema(node.operator, OLDEST_OPSET).since_version <= node.opset
