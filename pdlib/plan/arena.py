"""Lets storages share memory. Which of them share is decided once; their offsets follow from the sizes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

from pdlib.cpu.runtime.program import aligned
from pdlib.graph.sizes import hint
from pdlib.plan.lowering import ARENA, Call, Storage
from pdlib.plan.task import Task


class Arena:
    """A row of slots, each as large as the largest storage that uses it."""

    def __init__(self, slots: Sequence[Iterable[Storage]]) -> None:
        self.slot_of = {storage: position for position, slot in enumerate(slots) for storage in slot}
        self._sizes = [list(dict.fromkeys(storage.nbytes for storage in slot)) for slot in slots]

    def offsets(self, nbytes: Callable[[int | Task], int]) -> list[int]:
        """Where each slot starts, and then where the last one ends."""
        return list(accumulate((aligned(max(map(nbytes, sizes))) for sizes in self._sizes), initial=0))


def shared_arena(calls: Sequence[Call]) -> Arena:
    """Gives each storage the best fit among the slots that are free from its first call to its last."""
    last_use = {placed.storage: position for position, call in enumerate(calls) for placed in call.places.values()}
    slots: list[list[Storage]] = []
    sizes: list[int] = []
    free: list[int] = []
    ending: dict[int, list[int]] = defaultdict(list)
    for position, call in enumerate(calls):
        for _, storage, _ in call.places.values():
            if storage.base == ARENA and storage in last_use:
                size = 0 if isinstance(storage.nbytes, Task) else hint(storage.nbytes)
                if not free:
                    free.append(len(slots))
                    slots.append([])
                    sizes.append(size)
                # Of equal fits the one that was freed last, whose bytes are likeliest to be in the cache.
                slot = min(reversed(free), key=lambda slot: (sizes[slot] < size, abs(sizes[slot] - size)))
                free.remove(slot)
                slots[slot].append(storage)
                sizes[slot] = max(sizes[slot], size)
                ending[last_use.pop(storage)].append(slot)
        free += ending.pop(position, ())
    return Arena(slots)
