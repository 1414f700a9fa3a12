"""Operations that a primitive applies to its result before storing it."""

from typing import Any

from attrs import frozen

from pdlib.desc.checks import MAX_DIM, Shape, flag, integer, one_of, real
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.op import TensorLike, as_memory_desc
from pdlib.desc.pickling import get_state, set_state
from pdlib.desc.window import Window
from pdlib.errors import ArgumentError

BINARY_ALGORITHMS = ("add", "sub", "mul", "div", "max", "min", "ge", "gt", "le", "lt", "eq", "ne")

# Each algorithm with the alpha and beta that give the function its usual meaning.
ELTWISE_DEFAULTS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("relu", "tanh", "square", "abs", "sqrt", "logistic", "exp", "log", "round", "mish"), (0.0, 0.0)),
    **dict.fromkeys(("gelu_tanh", "gelu_erf"), (0.0, 0.0)),
    **dict.fromkeys(("elu", "linear", "soft_relu", "swish"), (1.0, 0.0)),
    **dict.fromkeys(("clip", "clip_v2"), (0.0, 1.0)),
    **dict.fromkeys(("hardsigmoid", "hardswish"), (1 / 6, 0.5)),
    "pow": (1.0, 1.0),
}
USE_DST = "_use_dst_for_bwd"
ELTWISE_DEFAULTS |= {
    name + USE_DST: ELTWISE_DEFAULTS[name] for name in ("relu", "tanh", "elu", "sqrt", "logistic", "exp", "clip_v2")
}


@frozen(init=False)
class Eltwise:
    """`dst = f(dst)`. `alpha` and `beta` default to the values that give `algorithm` its usual meaning."""

    algorithm: str
    alpha: float
    beta: float

    def __init__(self, algorithm: str, alpha: float | None = None, beta: float | None = None) -> None:
        usual_alpha, usual_beta = ELTWISE_DEFAULTS[one_of("algorithm", algorithm, ELTWISE_DEFAULTS)]
        alpha = real("alpha", usual_alpha if alpha is None else alpha)
        beta = real("beta", usual_beta if beta is None else beta)
        if algorithm.startswith("clip") and alpha > beta:
            raise ArgumentError(f"beta: expected at least alpha ({alpha}) for {algorithm}, got {beta}")
        if algorithm == "soft_relu" and alpha == 0:
            raise ArgumentError("alpha: expected a number other than 0 for soft_relu, got 0")
        if algorithm in ("relu" + USE_DST, "elu" + USE_DST):
            real("alpha", alpha, low=0)
        self.__attrs_init__(algorithm, alpha, beta)


@frozen
class Sum:
    """`dst = dst + scale * (what dst held before the call - zero_point)`."""

    scale: float = 1.0
    zero_point: int = 0

    __getstate__, __setstate__ = get_state, set_state

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "scale", real("scale", self.scale))
        object.__setattr__(self, "zero_point", integer("zero_point", self.zero_point, -MAX_DIM, error=ArgumentError))


@frozen(init=False)
class Binary:
    """`dst = dst <algorithm> operand`. The operand broadcasts to dst, and becomes the argument `name`."""

    algorithm: str
    operand: MemoryDesc
    name: str

    def __init__(self, algorithm: str, operand: TensorLike, name: str = "operand") -> None:
        _check_name(name)
        fields: Any = one_of("algorithm", algorithm, BINARY_ALGORITHMS), as_memory_desc(name, operand), name
        self.__attrs_init__(*fields)


@frozen(init=False)
class Prelu:
    """`dst = dst if dst > 0 else dst * operand`. The f32 slopes broadcast to dst, and become the argument `name`."""

    operand: MemoryDesc
    name: str

    def __init__(self, operand: TensorLike, name: str = "slope") -> None:
        _check_name(name)
        self.__attrs_init__(as_memory_desc(name, operand), name)


@frozen
class Depthwise:
    """A convolution of each channel of a convolution's result by itself. dst gets the shape of what that gives.

    It adds the arguments `<name>_weights` (C, 1, kernel, ...) and, with `bias`, `<name>_bias` (C,).
    """

    kernel: int = 3
    stride: int = 1
    padding: int = 1
    bias: bool = False
    name: str = "depthwise"

    def __attrs_post_init__(self) -> None:
        _check_name(self.name)
        flag("bias", self.bias)
        for name, lowest in (("kernel", 1), ("stride", 1), ("padding", 0)):
            integer(name, getattr(self, name), lowest, error=ArgumentError)

    def window(self, sizes: Shape) -> Window:
        """The window over a result of these spatial sizes."""
        return Window.over(sizes, self.kernel, self.stride, 1, self.padding)


def _check_name(name: str) -> None:
    if not isinstance(name, str) or not name.isidentifier():
        raise ArgumentError(f"name: expected a Python identifier, got {name!r}")


WithOperand = Binary | Prelu
PostOp = Eltwise | Sum | Binary | Prelu | Depthwise

NAN_KEEPING_RELU = Eltwise("elu", 0)  # the same function as relu, which turns NaN into 0
