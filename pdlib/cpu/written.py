"""A check that a user's kernel writes its outputs."""

from collections.abc import Callable

import numpy as np

from pdlib.desc.dtypes import Array
from pdlib.desc.request import Request
from pdlib.errors import ArgumentError

_MARK = bytes.fromhex("9b5ee37f 1dc6b4ff 62a9d87f f037c1ff")  # as f32, four NaNs that no arithmetic makes
_SHORTEST_MARK = 4  # a true result could equal fewer bytes


def checking_outputs(name: str, request: Request, function: Callable[..., object]) -> Callable[..., None]:
    """`function`, followed by an error if it left an output as it was."""
    writes, reads = request.writes, [*request.reads, *(["dst"] if request.attr.has_sum else [])]

    def can_mark(output: Array, arrays: dict[str, Array]) -> bool:
        return output.nbytes >= _SHORTEST_MARK and not any(np.may_share_memory(output, arrays[each]) for each in reads)

    def call(**arrays: Array) -> None:
        marked = {tensor: _start(arrays[tensor]) for tensor in writes if can_mark(arrays[tensor], arrays)}
        for start in marked.values():
            start[:] = _MARK[: len(start)]
        result = function(**arrays)
        unwritten = [tensor for tensor, start in marked.items() if start == _MARK[: len(start)]]
        if not marked and len(writes) == 1 and _is_other_result(result, arrays[writes[0]]):
            unwritten = writes
        for tensor in unwritten:
            returned = "" if result is None else " What it returns is not used."
            raise ArgumentError(
                f"function: expected the kernel {name!r} to write {tensor} in place, as in `{tensor}[...] = result`, "
                f"got {tensor} back unwritten.{returned}"
            )

    return call


def _start(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8)[: len(_MARK)].data


def _is_other_result(result: object, output: Array) -> bool:
    """Whether a function returned values for an output that does not hold them."""
    if result is output or not isinstance(result, np.ndarray | np.generic) or result.size != output.size:
        return False
    with np.errstate(all="ignore"):
        return result.astype(output.dtype).tobytes() != output.tobytes()
