"""How a rule is declared.

A rule takes the node's inputs as `Tensor`s, or None where one is left out, and its attributes as keywords. It may also
ask for the keywords `opset` and `outputs`, the number of those. It returns one result or a sequence of them. A result
that is a plain `Value` is a mask, or has the declared type of the first input.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pdlib.graph.node import Value
from pdlib.onnx.graph import OnnxNode
from pdlib.onnx.tensor import BOOL, Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class Declined(Exception):
    """A rule leaves this form of its operator to `onnx.reference`."""


class Rule:
    """A node with an input, an output or an attribute that the function does not know is declined."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, parameters = function, inspect.signature(function).parameters.values()
        self.keywords = {at.name for at in parameters if at.kind == at.KEYWORD_ONLY}
        self.is_variadic = any(at.kind == at.VAR_POSITIONAL for at in parameters)
        self.most_inputs = len(parameters) - len(self.keywords)

    def __call__(self, node: OnnxNode, inputs: Sequence[Any]) -> list[Tensor]:
        if not node.attributes.keys() <= self.keywords or (len(inputs) > self.most_inputs and not self.is_variadic):
            raise Declined
        facts = {"opset": node.opset, "outputs": len(node.outputs)}
        returned = self.function(
            *inputs, **node.attributes, **{name: facts[name] for name in facts.keys() & self.keywords}
        )
        results = [returned] if isinstance(returned, Tensor | Value) else returned
        if len(results) < len(node.outputs):
            raise Declined
        return [
            Tensor(BOOL if result.data_type == "bool" else inputs[0].dtype, held=result)
            if isinstance(result, Value)
            else result
            for result in results
        ]


# By the operator's name, with its domain in front unless that is the standard one.
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Function], Function]:
    """Make a function the rule of these operators."""

    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names, Rule(function)))
        return function

    return register


def require(condition: object) -> None:
    """Decline the node unless `condition` holds."""
    if not condition:
        raise Declined


def optional(tensor: Tensor | None) -> Value | None:
    """The value of an input that may be left out."""
    return tensor.value if tensor else None
