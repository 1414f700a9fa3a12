"""The epilogue of an int8 product as oneDNN's cheapest post-ops. Integers hold no NaN, so its own relu will do."""

from functools import lru_cache

from attrs import evolve

from pdlib.cpu.kernel import Kernel, choose
from pdlib.desc.array_ops.epilogue import Epilogue
from pdlib.desc.array_ops.terms import Term, source
from pdlib.desc.attr import MAX_POST_OPS
from pdlib.desc.post_ops import Binary, Eltwise
from pdlib.desc.request import Request
from pdlib.errors import UnimplementedError

_Chain = tuple[Eltwise | str, ...]  # functions, and the names of operands to add


def int8_epilogue_kernel(request: Request) -> Kernel:
    """Covers relu, clipping, factors, and the addition of operands that are floats or scaled u8."""
    if not request.epilogue or (chain := _as_chain(request.epilogue)) is None:
        raise UnimplementedError("it covers only epilogues of relu, clipping, factors and additions")
    has_floats = any(request.mds[name].data_type != "u8" for name in request.epilogue.operands)
    if has_floats and request.mds["dst"].data_type != "u8":
        raise UnimplementedError("an operand may hold NaN")
    links = [Binary("add", request.mds[link], link) if isinstance(link, str) else link for link in chain]
    return choose(evolve(request, attr=evolve(request.attr, post_ops=links), epilogue=None))


@lru_cache(maxsize=256)
def _as_chain(epilogue: Epilogue) -> _Chain | None:
    term, chain = epilogue.term, _Chain()
    while term is not source(0):
        function, (inner, *others) = term.function, term.arguments or (term,)
        numbers = [other.value for other in others if other.function == "number"]
        if function == "add" and _addend(inner):
            inner, others = others[0], [inner]
        if function == "relu" or (function == "clip" and len(numbers) == 2 and numbers[0] <= numbers[1]):
            chain = Eltwise(function, *numbers), *chain
        elif function == "mul" and numbers:
            chain = _after_factor(numbers[0], chain)
        elif function == "add" and (addend := _addend(others[0])):
            position, scale = addend
            chain = _after_factor(1 / scale, (epilogue.operands[position - 1], *_after_factor(scale, chain)))
        else:
            return None
        term = inner
    is_faithful = sorted(link for link in chain if isinstance(link, str)) == sorted(epilogue.operands)
    return chain if is_faithful and len(chain) <= MAX_POST_OPS else None


def _after_factor(factor: float, chain: _Chain) -> _Chain:
    if chain and isinstance(first := chain[0], Eltwise) and first.algorithm == "linear":
        factor, chain = factor * first.alpha, chain[1:]
    return chain if factor == 1 else (Eltwise("linear", factor), *chain)


def _addend(term: Term) -> tuple[int, float] | None:
    """The position and the scale of the operand that `term` is."""
    scale = 1.0
    if term.function == "mul" and term.arguments[0].function == "cast" and term.arguments[1].function == "number":
        term, scale = term.arguments[0].arguments[0], term.arguments[1].value
    return (term.value, scale) if term.function == "source" and term.value > 0 and 1e-20 < scale < 1e20 else None
