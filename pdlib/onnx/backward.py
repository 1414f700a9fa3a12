"""`vjp` for a model that runs in segments: the backward passes of the parts that ran, from the last to the first."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from attrs import frozen

from pdlib.desc.dtypes import Array
from pdlib.errors import ArgumentError, UnimplementedError
from pdlib.onnx.graph import OnnxNode, printable
from pdlib.onnx.segmented_call import RunPlan, SegmentedCall
from pdlib.onnx.segments import Packed, ResultKey, Segment, Segments, result_tensors
from pdlib.onnx.tensor import Tensor
from pdlib.onnx.walk import Values
from pdlib.plan.training import Backward, GradientCallback
from pdlib.tracing.arrays import as_f32
from pdlib.tracing.tree import builder, expect_shape, mirrored

Target = Tensor | str  # of a gradient: a value of the call, or a parameter by its name


class _Gradients:
    """The sums so far. A target is `blocked` by a node without a gradient, if its own would have to pass that."""

    def __init__(self) -> None:
        self.sums, self.blocked = dict[Target, Array](), dict[Target, OnnxNode]()

    def add(self, target: Target, gradient: Array | None) -> None:
        """Zeros are left out, so that a value which is only compared starts no backward pass and blocks nothing."""
        if gradient is not None and gradient.any():
            self.sums[target] = self.sums[target] + gradient if target in self.sums else gradient

    def block(self, targets: Iterable[Target], node: OnnxNode | None) -> None:
        if node is not None:
            self.blocked |= dict.fromkeys(targets, node)

    def total(self, target: Target, shape: Sequence[int]) -> Array:
        if (node := self.blocked.get(target)) is not None:
            raise UnimplementedError(
                f"{printable(node.name)}: it runs through onnx.reference, which gives no gradients, "
                f"and one has to pass the node {node.label!r}"
            )
        return np.asarray(self.sums[target]) if target in self.sums else np.zeros(shape, np.float32)


_Pass = Callable[[_Gradients], None]  # moves the gradients of one part's outputs to its inputs


class TrainingCall(SegmentedCall):
    """`run_plan` also gives a backward pass. `parameters` has the attribute for each of the file's names of weights."""

    has_gradients = True

    def __init__(self, segments: Segments, values: Values, run_plan: RunPlan, parameters: Mapping[str, str]) -> None:
        super().__init__(segments, Values(partial(self._read_fixed, values.fixed)), run_plan)
        self.values.update(values)
        self.passes, self._parameters = list[_Pass](), parameters

    def _read_fixed(self, fixed: Callable[[str], Tensor], name: str) -> Tensor:
        tensor = fixed(name)
        if name in self._parameters:
            self.passes.append(partial(_to_parameter, self._parameters[name], tensor))
        return tensor

    def run_segment(self, segment: Segment, packed: Packed) -> dict[str, Tensor]:
        results, backward = self.run_plan(segment.number, packed)
        inputs, outputs = {name: self.values[name] for name in packed}, result_tensors(results)
        by_key = {key: outputs[key[0]] for key in results}
        self.passes.append(partial(_through_plan, segment, backward, inputs, self._parameters, by_key))
        return outputs

    def run_node(self, node: OnnxNode, inputs: Sequence[Tensor | None]) -> list[Tensor]:
        outputs = super().run_node(node, inputs)
        self.passes.append(partial(_up_to_node, node, _reals(inputs), _reals(outputs)))
        return outputs

    def slices(self, x: Tensor, axis: int) -> list[Tensor]:
        parts = super().slices(x, axis)
        self.passes.append(partial(_through_slices, x, axis, parts))
        return parts

    def stacked(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        whole = super().stacked(parts, axis)
        self.passes.append(partial(_through_stack, parts, axis, whole))
        return whole


def _reals(tensors: Iterable[Tensor | None]) -> list[Tensor]:
    """Those that are, or as a sequence may hold, floats."""
    return [tensor for tensor in tensors if tensor and (tensor.dtype is None or tensor.dtype.kind not in "biuO")]


def _to_parameter(name: str, tensor: Tensor, gradients: _Gradients) -> None:
    gradients.add(name, gradients.sums.pop(tensor, None))
    gradients.block([name], gradients.blocked.get(tensor))


def _through_plan(
    segment: Segment,
    backward: Backward,
    inputs: Mapping[str, Tensor],
    parameters: Mapping[str, str],
    outputs: Mapping[ResultKey, Tensor],
    gradients: _Gradients,
) -> None:
    dy = {key: gradients.sums.pop(tensor, None) for key, tensor in outputs.items()}
    if any(gradient is not None for gradient in dy.values()):
        of_inputs, of_parameters = backward(dy)
        for name, (_, gradient, *_) in of_inputs.items():
            gradients.add(inputs[name], gradient)
        for name, gradient in of_parameters.items():
            gradients.add(name, gradient)
    for (output, _, _), tensor in outputs.items():
        if tensor in gradients.blocked:
            sources = [inputs.get(name) or parameters.get(name) for name in segment.float_sources(output)]
            gradients.block(filter(None, sources), gradients.blocked[tensor])


def _up_to_node(node: OnnxNode, inputs: Sequence[Tensor], outputs: Sequence[Tensor], gradients: _Gradients) -> None:
    if any(tensor in gradients.sums or tensor in gradients.blocked for tensor in outputs):
        gradients.block(inputs, node)


def _through_slices(whole: Tensor, axis: int, parts: Sequence[Tensor], gradients: _Gradients) -> None:
    for part in parts:
        gradients.block([whole], gradients.blocked.get(part))
    if any(part in gradients.sums for part in parts):
        zeros = np.zeros(parts[0].shape, np.float32)
        gradients.add(whole, np.stack([gradients.sums.pop(part, zeros) for part in parts], axis))


def _through_stack(parts: Sequence[Tensor], axis: int, whole: Tensor, gradients: _Gradients) -> None:
    gradients.block(parts, gradients.blocked.get(whole))
    if whole in gradients.sums:
        for part, gradient in zip(parts, np.moveaxis(gradients.sums.pop(whole), axis, 0), strict=True):
            gradients.add(part, gradient)


@frozen(eq=False, repr=False)
class ChainedBackward:
    """Called as `Backward` is. `arguments` are the positional ones, and `shapes` those of the trained parameters."""

    passes: Sequence[_Pass]
    arguments: Sequence[Tensor]
    results: Sequence[Tensor]
    shapes: Mapping[str, Sequence[int]]

    def __call__(
        self, dy: Any, *, on_grad: GradientCallback | None = None, input_gradients: bool = True
    ) -> tuple[Any, dict[str, Array]]:
        if on_grad is not None and not callable(on_grad):
            raise ArgumentError(f"on_grad: expected a function of a name and a gradient, got {on_grad!r}")
        gradients = _Gradients()
        for position, given in mirrored("dy", _positions(self.results), dy):
            result = self.results[position]
            if result.dtype is None:
                raise UnimplementedError("dy: expected None for a sequence or an optional, which have no gradients")
            gradients.add(result, expect_shape("dy", as_f32("dy", given), result.shape))
        for backward in reversed(self.passes):
            backward(gradients)
        # Copied, since one array may be the gradient of several values, or the caller's own.
        grads = {name: gradients.total(name, shape).copy() for name, shape in self.shapes.items()}
        dx = None
        if input_gradients:
            found: list[Any] = [
                None if at.dtype is None else gradients.total(at, at.shape).copy() for at in self.arguments
            ]
            dx = builder(_positions(self.arguments))(found)
        if on_grad is not None:
            for name in reversed(grads):
                on_grad(name, grads[name])
        return dx, grads

    def __reduce__(self) -> Any:
        raise ArgumentError("a backward pass cannot be copied or pickled: call vjp again")


def _positions(tensors: Sequence[Tensor]) -> Any:
    """One array stands alone, and several are a tuple."""
    return 0 if len(tensors) == 1 else tuple(range(len(tensors)))
