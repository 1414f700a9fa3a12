"""What follows a primitive's result: an epilogue as oneDNN's post-ops, or either of them as a step of its own."""

from functools import lru_cache

from attrs import evolve

from pdlib.cpu.adapters.expressions import Terms, compute_dst
from pdlib.cpu.adapters.post_op_terms import ending_of
from pdlib.cpu.kernel import Kernel, choose
from pdlib.cpu.recipe import Recipe
from pdlib.desc import post_ops
from pdlib.desc.array_ops.epilogue import Epilogue
from pdlib.desc.array_ops.terms import Term, source
from pdlib.desc.attr import MAX_POST_OPS, Masks
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

_Link = post_ops.Eltwise | tuple[str, str]  # a function, or a binary algorithm with the name of its operand

# The functions whose post-ops keep NaN and a small relative error. The sigmoid of some kernels turns NaN into 0.
_SOUND_POST_OPS = {
    # oneDNN's relu turns NaN into 0. Its elu keeps NaN but gives -0, which adding 0 mends.
    "relu": (post_ops.NAN_KEEPING_RELU, post_ops.Eltwise("linear", 1, 0)),
    "tanh": (post_ops.Eltwise("tanh"),),
    "silu": (post_ops.Eltwise("swish"),),
    "hardswish": (post_ops.Eltwise("hardswish"),),
}


def epilogue_kernel(request: Request) -> Kernel:
    """A product with an epilogue: by post-ops where those compute the same, and otherwise in two steps."""
    if request.epilogue is None:
        raise UnimplementedError("there is no epilogue")
    chain = as_chain(request.epilogue)
    if chain is None:
        return separate_ending(request)
    links = [
        post_ops.Binary(link[0], request.mds[link[1]], link[1]) if isinstance(link, tuple) else link for link in chain
    ]
    return choose(evolve(request, attr=evolve(request.attr, post_ops=links), epilogue=None))


@lru_cache(maxsize=256)
def as_chain(epilogue: Epilogue) -> tuple[_Link, ...] | None:
    """The post-ops that compute `epilogue`, if there are such and they read each operand once."""
    term, chain = epilogue.term, tuple[_Link, ...]()
    while term is not source(0):
        if (last := _last_links(term, epilogue.operands)) is None:
            return None
        term, chain = last[0], last[1] + chain
    names = sorted(link[1] for link in chain if isinstance(link, tuple))
    is_faithful = names == sorted(set(epilogue.operands)) and "dst" not in names
    return chain if is_faithful and len(chain) <= MAX_POST_OPS else None


def _last_links(term: Term, operands: tuple[str, ...]) -> tuple[Term, tuple[_Link, ...]] | None:
    """The argument of `term` that holds the product, and the post-ops that lead from there to `term`."""
    function = term.function
    if term.data_type != "f32":
        return None
    if function in _SOUND_POST_OPS:
        return term.arguments[0], _SOUND_POST_OPS[function]
    if function not in ("add", "sub", "mul", "div", "leaky_relu"):
        return None
    inner, other = term.arguments
    if function in ("add", "mul") and _is_operand(inner):
        inner, other = other, inner
    if not _is_operand(other):
        return None
    if other.function == "source":
        return None if function == "leaky_relu" else (inner, ((function, operands[other.value - 1]),))
    value = other.value
    if function == "div" or not 0 < abs(value) < float("inf"):
        return None
    # Adding -0 changes nothing, not even the sign of a zero.
    alpha, beta = {"add": (1, value), "sub": (1, -value)}.get(function, (value, -0.0))
    return inner, (post_ops.Eltwise("relu" if function == "leaky_relu" else "linear", alpha, beta),)


def _is_operand(term: Term) -> bool:
    return term.function == "number" or (term.function == "source" and term.value > 0)


def separate_ending(request: Request) -> Kernel:
    """The bare primitive into f32, and then one expression for its post-ops or epilogue and the quantisation of dst."""
    attr, late = request.attr, ending_of(request).operands
    if not attr.post_ops and not request.epilogue:
        raise UnimplementedError("there are no post-ops")
    mds = {name: md for name, md in request.mds.items() if name not in late or request.op.tensor(name)}
    if attr.changes_values:
        attr = evolve(attr, post_ops=(), scales=_without_dst(attr.scales), zero_points=_without_dst(attr.zero_points))
    is_in_place = mds["dst"].data_type == "f32" and "dst" not in late
    mds["dst"] = mds["dst"] if is_in_place else dense_f32(mds["dst"])
    bare = choose(Request(request.op, request.prop_kind, mds, attr))

    layout = bare.mds["dst"]
    plain = layout if layout.is_plain else layout.channels_last()
    recipe = Recipe(request, plain.tag, takes_strides=True)
    tensors = {name: recipe.argument(name, md) for name, md in bare.mds.items() if name != "dst"}
    result = recipe.argument("dst", layout) if is_in_place and layout.is_plain else recipe.temporary(layout)
    recipe.add(bare, dst=result, **tensors)
    compute_dst(recipe, _unchanged, None, {"result": recipe.converted(result, plain)})
    return recipe.kernel(f"{bare.name}+{'epilogue' if request.epilogue else 'post_ops'}")


def _unchanged(setting: None, result: Term) -> Terms:
    return {"dst": result}


def _without_dst(masks: Masks) -> dict[str, int]:
    return {name: mask for name, mask in masks if name != "dst"}


def dense_f32(md: MemoryDesc) -> MemoryDesc:
    """An f32 tensor with the shape and the order of axes of `md`."""
    wide = MemoryDesc.from_layout(md.shape, "f32")
    return wide if md.outer_strides is None else wide.with_format(md.tag)
