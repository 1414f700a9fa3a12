"""Lets storages share memory. Which of them share is decided once; their offsets follow from the sizes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, product

from pdlib.cpu.runtime.program import ALIGNMENT, aligned
from pdlib.desc.array_ops.expression import Expression
from pdlib.desc.array_ops.narrow_product import NarrowProduct
from pdlib.graph.sizes import hint, same
from pdlib.plan.lowering import ARENA, Call, Location, Storage
from pdlib.plan.task import Task


class Arena:
    """A row of slots, each as large as the largest storage that uses it."""

    def __init__(self, slots: Sequence[Iterable[Storage]]) -> None:
        self.slot_of = {storage: position for position, slot in enumerate(slots) for storage in slot}
        self._sizes = [list(dict.fromkeys(storage.nbytes for storage in slot)) for slot in slots]

    def offsets(self, nbytes: Callable[[int | Task], int]) -> list[int]:
        """Where each slot starts, and then where the last one ends."""
        return list(accumulate((aligned(max(map(nbytes, sizes))) for sizes in self._sizes), initial=0))


def centred(nbytes: int, start: int, end: int) -> int:
    """Where `nbytes` begin, in the middle of a stretch.

    Threads share a tensor in order. So whatever its size, each half of them finds bytes that their own caches hold,
    which counts where the cores lie on two dies or sockets.
    """
    return start + (end - start - nbytes) // (2 * ALIGNMENT) * ALIGNMENT


def shared_arena(calls: Sequence[Call]) -> Arena:
    """Gives each storage the best fit among the slots that are free from its first call to its last.

    A result takes the slot of a source that it may overwrite and that nothing reads later, which spares the caches.
    """
    last_use = {placed.storage: position for position, call in enumerate(calls) for placed in call.places.values()}
    slots: list[list[Storage]] = []
    sizes: list[int] = []
    free: list[int] = []
    held: dict[Storage, int] = {}
    for position, call in enumerate(calls):
        storages = [storage for _, storage, _ in call.places.values() if storage.base == ARENA]
        for target, source in _overwritable(call):
            if target.base == ARENA and target not in held and source in held and last_use[source] == position:
                slot = held[target] = held.pop(source)
                slots[slot].append(target)
                storages = [storage for storage in storages if storage is not source]
        for storage in storages:
            if storage not in held:
                size = 0 if isinstance(storage.nbytes, Task) else hint(storage.nbytes)
                if not free:
                    free.append(len(slots))
                    slots.append([])
                    sizes.append(size)
                # Of equal fits the one that was freed last, whose bytes are likeliest to be in the cache.
                slot = held[storage] = min(
                    reversed(free), key=lambda slot: (sizes[slot] < size, abs(sizes[slot] - size))
                )
                free.remove(slot)
                slots[slot].append(storage)
                sizes[slot] = max(sizes[slot], size)
        free += [held.pop(storage) for storage in dict.fromkeys(storages) if last_use[storage] == position]
    return Arena(slots)


def _overwritable(call: Call) -> Iterator[tuple[Storage, Storage]]:
    """Each result with a source whose elements are read only to make the results in their own places."""
    task, places = call.task, call.places
    if task and isinstance(task.op, Expression):
        targets, sources = task.op.targets, task.op.sources
    elif task and isinstance(task.op, NarrowProduct) and task.epilogue:
        targets, sources = ["dst"], list(task.epilogue.operands)
    else:
        return
    for target, source in product(targets, sources):
        storage = places[source].storage
        readers = (name for name, placed in places.items() if placed.storage is storage)
        if storage.base == ARENA and all(
            name in sources and _coincide(places[name], places[target]) for name in readers
        ):
            yield places[target].storage, storage


def _coincide(source: Location, target: Location) -> bool:
    one, other = source.layout, target.layout
    is_alike = one is other or same((one.shape, one.strides), (other.shape, other.strides))
    return is_alike and one.data_type == other.data_type and same(source.storage.nbytes, target.storage.nbytes)
