"""Several layers or two directions, as one request to a kernel for each layer and direction.

A workspace holds, for each of those in turn, its own workspace and then its output.
"""

from collections.abc import Callable
from typing import cast

from attrs import evolve

from pdlib.cpu.generated.recurrence.forward import NAME
from pdlib.cpu.generated.recurrence.panels import packed
from pdlib.cpu.kernel import Kernel
from pdlib.cpu.opaque import workspace_md
from pdlib.cpu.recipe import Placed, Recipe
from pdlib.cpu.runtime.program import aligned
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.terms import source
from pdlib.desc.kinds.rnn.declaration import Rnn
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request

_Offer = Callable[[Request], Kernel]
_SUM = Expression(2, (source(0) + source(1),))


def stack_kernel(request: Request, offer: _Offer) -> Kernel:
    """`offer` serves one layer in one direction."""
    recipe = Recipe(request)
    stack = _Stack(recipe, offer)
    if request.is_fwd:
        for name in ("weights_layer", "weights_iter"):
            recipe.argument(name, packed(request.mds[name].shape))
        stack.add_forward()
    else:
        stack.add_backward()
    return recipe.kernel(NAME)


class _Stack:
    def __init__(self, recipe: Recipe, offer: _Offer) -> None:
        self.recipe, self.offer, self.op = recipe, offer, cast(Rnn, recipe.request.op)
        self.layers, self.directions, *_, hidden = recipe.mds["weights_iter"].shape
        self.output = MemoryDesc((*recipe.mds["dst_layer"].shape[:2], hidden)).plain()
        self.is_training = recipe.request.prop_kind != "forward_inference"

    def add_forward(self) -> None:
        recipe, parts = self.recipe, list[Placed]()
        for direction in range(self.directions):
            src = recipe["src_layer"]
            turns = [] if self.is_training else [recipe.temporary(self.output) for _ in range(min(self.layers, 2))]
            for layer in range(self.layers):
                values = self._slices(layer, direction) | {"src_layer": src}
                kernel = self._forward(direction, values)
                values |= (
                    self._records(kernel, layer, direction) if self.is_training else {"dst_layer": turns[layer % 2]}
                )
                recipe.add(kernel, **values)
                src = values["dst_layer"]
            parts.append(src)
        if self.is_training:
            shapes = {name: recipe.mds[name] for name in ("dst_layer", "weights_iter")}
            recipe.argument(
                "workspace", workspace_md(recipe.request, NAME, shapes, src.offset + aligned(src.md.nbytes))
            )
        if self.op.direction == "bidirectional_sum":
            recipe.run(_SUM, src_0=parts[0], src_1=parts[1], dst_0=recipe["dst_layer"])
        else:
            for direction, part in enumerate(parts):
                recipe.copy(part, self._side(recipe["dst_layer"], direction))

    def add_backward(self) -> None:
        recipe, parts = self.recipe, list[Placed]()
        for direction in range(self.directions):
            diff = self._side(recipe["diff_dst_layer"], direction)
            for layer in reversed(range(self.layers)):
                values = self._slices(layer, direction) | {"src_layer": recipe["src_layer"]}
                hint = self._forward(direction, values)
                if layer:
                    values["src_layer"] = self._records(hint, layer - 1, direction)["dst_layer"]
                values |= self._records(hint, layer, direction) | {"diff_dst_layer": diff}
                is_result = not layer and self.directions == 1
                diff = recipe["diff_src_layer"] if is_result else recipe.temporary(recipe.mds["diff_src_layer"])
                values["diff_src_layer"] = diff
                mds = {name: values[name].md for name in recipe.request.mds}
                recipe.add(self.offer(Request(self._op(direction), "backward", mds, hint=hint)), **values)
            parts.append(diff)
        if self.directions > 1:
            recipe.run(_SUM, src_0=parts[0], src_1=parts[1], dst_0=recipe["diff_src_layer"])

    def _op(self, direction: int) -> Rnn:
        return evolve(self.op, direction=("left2right", "right2left")[direction]) if self.directions > 1 else self.op

    def _forward(self, direction: int, values: dict[str, Placed]) -> Kernel:
        mds = {name: value.md for name, value in values.items() if not name.startswith("diff_")}
        prop_kind = "forward_training" if self.is_training else "forward_inference"
        return self.offer(Request(self._op(direction), prop_kind, mds | {"dst_layer": self.output}))

    def _slices(self, layer: int, direction: int) -> dict[str, Placed]:
        """One layer's and direction's part of each argument that starts with those two axes."""
        values = {}
        for name, md in self.recipe.mds.items():
            if md.ndim > 3:
                part = MemoryDesc.from_layout((1, 1, *md.shape[2:]), "f32", md.element_strides, md.blocks)
                values[name] = Placed(part, name, (layer * self.directions + direction) * part.nbytes)
        return values

    def _records(self, forward: Kernel, layer: int, direction: int) -> dict[str, Placed]:
        inner = forward.mds["workspace"]
        start = (direction * self.layers + layer) * (aligned(inner.nbytes) + aligned(self.output.nbytes))
        output = Placed(self.output, "workspace", start + aligned(inner.nbytes))
        return {"workspace": Placed(inner, "workspace", start), "dst_layer": output}

    def _side(self, sequence: Placed, direction: int) -> Placed:
        """A direction's channels of the last layer's output, or of its gradient."""
        start = direction * self.output.shape[2] if self.op.direction == "bidirectional_concat" else 0
        return sequence.part(start, self.output.shape, sequence.md.element_strides)
