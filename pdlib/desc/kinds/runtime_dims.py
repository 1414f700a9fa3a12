"""A matmul whose sizes are those of each call's arguments."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from attrs import evolve

from pdlib.desc.checks import Shape, with_ndim
from pdlib.desc.engine import BoundStep, Choice, Memory, Primitive, default_engine
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.post_ops import Binary, PostOp, Prelu
from pdlib.desc.request import Request, forward_request
from pdlib.errors import ArgumentError, ShapeError

KEPT_SHAPES = 64


def checked_runtime_dims(letters: str) -> str:
    """`letters`, which must name sizes of a matmul."""
    if not isinstance(letters, str) or not set(letters) <= set("BMKN"):
        raise ArgumentError(f"runtime_dims: expected some of the letters B (batch), M, K and N, got {letters!r}")
    return letters


class RuntimeMatmul:
    """Keeps a primitive for each recent shape: oneDNN's kernels that take sizes at run time are its slower ones."""

    def __init__(self, request: Request, choice: Choice, free: str) -> None:
        self._request, self._choice, self._free = request, choice, free
        batch = "B" * (request.mds["src"].ndim - 2)
        self._letters = {"src": batch + "MK", "weights": batch + "KN"}
        operands = [post_op.name for post_op in request.attr.operands]
        self._sized = [name for name in ("src", "weights", "bias", *operands) if name in request.mds]
        self._described = default_engine().create_primitive(request, choice)
        self._primitive = lru_cache(KEPT_SHAPES)(self._create)

    def execute(self, /, **arguments: Any) -> Mapping[str, Memory]:
        """As `Primitive.execute`."""
        return self._for(arguments).execute(**arguments)

    def bind(self, /, **arguments: Any) -> BoundStep:
        """As `Primitive.bind`. The step keeps the sizes of these arguments."""
        return self._for(arguments).bind(**arguments)

    def _for(self, arguments: Mapping[str, Any]) -> Primitive:
        for name in self._sized:
            if arguments.get(name) is None:
                return self._described  # which lists all that is missing
            if not hasattr(arguments[name], "shape"):
                raise ArgumentError(f"{name}: expected an array or a Memory, got {type(arguments[name]).__name__}")
        return self._primitive(tuple(tuple(arguments[name].shape) for name in self._sized))

    def _create(self, shapes: tuple[Shape, ...]) -> Primitive:
        request, engine = self._request, default_engine()
        mds = {name: self._resized(name, shape) for name, shape in zip(self._sized, shapes, strict=True)}

        def resized(post_op: PostOp) -> PostOp:
            if isinstance(post_op, Binary):
                return Binary(post_op.algorithm, mds.pop(post_op.name), post_op.name)
            return Prelu(mds.pop(post_op.name), post_op.name) if isinstance(post_op, Prelu) else post_op

        attr = evolve(request.attr, post_ops=[resized(post_op) for post_op in request.attr.post_ops])
        shape = request.op.infer({name: md.shape for name, md in mds.items()})["dst"]
        mds["dst"] = self._resized("dst", shape)
        request = forward_request(request.op, request.prop_kind, mds, attr)
        return engine.create_primitive(request, engine.choose(request))

    def _resized(self, name: str, shape: Shape) -> MemoryDesc:
        """The argument in the layout that the descriptor chose, so that what it packed serves every shape."""
        md = self._choice.mds[name]
        shape = with_ndim(shape, md.ndim)
        axes = zip(self._letters.get(name, ""), shape, md.shape, strict=False)
        if len(shape) != md.ndim or any(size != own and letter not in self._free for letter, size, own in axes):
            raise ShapeError(f"{name}: expected shape {md.shape} but for the sizes {self._free}, got {shape}")
        if shape == md.shape:
            return md
        resized = MemoryDesc(shape, md.data_type)
        return resized.with_format(md.tag) if md.is_plain else resized
