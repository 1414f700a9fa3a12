"""Attributes that become a second step: a Depthwise post-op, and scales on softmax, layer norm and concat."""

from typing import cast

from attrs import evolve

from pdlib.cpu.adapters.copies import concat_slices
from pdlib.cpu.adapters.epilogues import dense_f32
from pdlib.cpu.adapters.expressions import Terms, compute, compute_dst
from pdlib.cpu.kernel import Kernel, choose
from pdlib.cpu.recipe import Placed, Recipe
from pdlib.desc.array_ops.terms import Term
from pdlib.desc.kinds.convolution import Convolution
from pdlib.desc.kinds.variadic import Concat
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.post_ops import Depthwise
from pdlib.desc.request import Request, forward_request
from pdlib.errors import UnimplementedError


def depthwise_post_op(request: Request) -> Kernel:
    """Two convolutions, each with the post-ops that follow it."""
    attr, mds, post_op = request.attr, request.mds, request.attr.depthwise
    if post_op is None:
        raise UnimplementedError("there is no Depthwise post-op")
    split = attr.post_ops.index(post_op)
    own = {name: mds[name] for name in ("src", "weights", "bias") if name in mds}
    head = forward_request(request.op, "forward_inference", own, evolve(attr, post_ops=attr.post_ops[:split]))
    first, recipe = choose(head), Recipe(request)
    between = recipe.temporary(first.mds["dst"])
    recipe.add(
        first, dst=between, **{name: recipe.argument(name, md) for name, md in first.mds.items() if name != "dst"}
    )

    tensors = _depthwise_tensors(recipe, post_op)
    op = Convolution(post_op.window(between.md.shape[2:]), groups=between.md.shape[1])
    given = {"src": between.md, "dst": mds["dst"].with_format("any")}
    given |= {name: tensor.md for name, tensor in tensors.items()}
    tail = forward_request(op, "forward_inference", given, evolve(attr, post_ops=attr.post_ops[split + 1 :]))
    second = choose(tail.with_mds({"weights": tail.mds["weights"].with_format("any")}))
    tensors["weights"] = recipe.converted(tensors["weights"].view(*tail.mds["weights"].shape), second.mds["weights"])
    rest = {name: recipe.argument(name, md) for name, md in second.mds.items() if name not in ("src", *tensors)}
    recipe.add(second, src=between, **tensors, **rest)
    return recipe.kernel(f"{first.name}+{second.name}")


def _depthwise_tensors(recipe: Recipe, post_op: Depthwise) -> dict[str, Placed]:
    names = ("weights", "bias") if post_op.bias else ("weights",)
    return {name: recipe[f"{post_op.name}_{name}"] for name in names}


def scaled_result(request: Request) -> Kernel:
    """Softmax or layer norm into f32, times the scale of src and over that of dst."""
    if not request.attr.scales:
        raise UnimplementedError("there are no scales")
    recipe = Recipe(request)
    result = recipe.temporary(dense_f32(recipe["dst"].md))
    tensors = {name: recipe[name] for name in request.mds if request.op.tensor(name)} | {"dst": result}
    mds = {name: tensor.md for name, tensor in tensors.items()}
    bare = choose(evolve(request, mds=mds, attr=evolve(request.attr, scales={})))
    recipe.add(bare, **tensors)
    compute_dst(recipe, _scaled, None, {"src": result} | _scale_of(recipe, "src", result.md))
    return recipe.kernel(f"{bare.name}+scales")


def scaled_concat(request: Request) -> Kernel:
    """Each source, times its scale, into its slice of dst."""
    if not request.attr.scales:
        raise UnimplementedError("there are no scales")
    recipe = Recipe(request, takes_strides=True)
    for name, place in concat_slices(recipe, cast(Concat, request.op)):
        compute(recipe, _scaled, None, {"src": recipe[name]} | _scale_of(recipe, name, place.md), {"dst": place})
    return recipe.kernel()


def _scale_of(recipe: Recipe, name: str, md: MemoryDesc) -> dict[str, Placed]:
    return {"scale": recipe[f"{name}_scale"].spread(0, md.ndim)} if f"{name}_scale" in recipe else {}


def _scaled(setting: None, src: Term, scale: Term | None = None) -> Terms:
    return {"dst": src * scale if scale else src}
