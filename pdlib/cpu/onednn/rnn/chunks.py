"""Long inference as a chain of shorter runs, because oneDNN's scratch grows with the number of steps."""

from collections.abc import Iterator
from typing import cast

from attrs import evolve

from pdlib.cpu.kernel import Kernel, Places, with_pinned_layouts
from pdlib.cpu.onednn.rnn.complete import Offer
from pdlib.cpu.runtime.program import Program
from pdlib.desc.kinds.rnn.declaration import STATES, Rnn
from pdlib.desc.memory_desc import MemoryDesc
from pdlib.desc.request import Request

_SEQUENCES = ("src_layer", "attention", "dst_layer")
_CHUNK_ELEMENTS = 2**21  # of inputs and gates; scratch is a small multiple of it
_FEWEST_STEPS = 16


def in_chunks(request: Request, offer: Offer) -> Iterator[Kernel]:
    """The kernels that `offer` has for `request`, which has all its states, in runs of a bounded length."""
    steps, batch, _ = request.mds["src_layer"].shape
    layers, directions, channels, gates, hidden = request.mds["weights_layer"].shape
    length = max(_CHUNK_ELEMENTS // (layers * batch * (channels + gates * hidden)), _FEWEST_STEPS)
    if request.prop_kind != "forward_inference" or directions > 1 or steps < 2 * length:
        yield from offer(request)
        return
    # The last chunk takes the remainder, so that it is long enough to want the weights in the same layout.
    last = _shortened(request, length + steps % length)
    for kernel in offer(_shortened(request, length)):
        weights = {name: md for name, md in kernel.mds.items() if name.startswith("weights")}
        last_kernel = with_pinned_layouts(next(offer(last)), last.with_mds(weights))
        yield _chained(request, [kernel] * (steps // length - 1) + [last_kernel])


def _shortened(request: Request, steps: int) -> Request:
    sequences = {name: md for name, md in request.mds.items() if name in _SEQUENCES}
    return request.with_mds(
        {name: MemoryDesc((steps, *md.shape[1:]), md.data_type, "tnc") for name, md in sequences.items()}
    )


def _chained(request: Request, chunks: list[Kernel]) -> Kernel:
    sequences = {name: md.plain() for name, md in request.mds.items() if name in _SEQUENCES}
    states = {final: initial for final, initial in STATES.items() if final in request.mds}
    steps, is_reversed = sequences["src_layer"].shape[0], cast(Rnn, request.op).direction == "right2left"

    def emit(program: Program, at: Places) -> None:
        # A chunk must not write the states that it reads, so two sets take turns.
        turns = [{name: program.scratch(chunks[0].mds[name].nbytes) for name in states} for _ in range(2)]
        places, done = dict(at), 0
        for index, chunk in enumerate(chunks):
            length = chunk.mds["src_layer"].shape[0]
            start, done = steps - done - length if is_reversed else done, done + length
            places |= {name: at[name].after(start * md.nbytes // steps) for name, md in sequences.items()}
            places |= {name: at[name] for name in states} if done == steps else turns[index % 2]
            program.add(chunk, dict(places))
            places |= {initial: places[final] for final, initial in states.items()}

    return evolve(chunks[0], name=f"{chunks[0].name}+chunks", mds={**chunks[0].mds, **sequences}, emit=emit)
