"""Results as text. A ratio above 1 is a win for pdlib."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import geometric_mean

from benchmarks.case import OTHER, PEERS, Row, library_of

FASTEST, FASTEST_TORCH = "the best peer", "the best torch"


def line(name: str, row: Row) -> str:
    """One case: each value, with its ratio to the first, or for another checkout to its counterpart in this one."""
    (first, base), *others = row.values.items()
    cells = [f"{first} {_amount(base, row.unit):>9}"]
    for contender, value in others:
        ratio = value / (row.values[_counterpart(contender)] if library_of(contender) == OTHER else base)
        loss = " LOSS" if ratio < 1 and library_of(contender) in (*PEERS, OTHER) else ""
        cells.append(f"{contender} {_amount(value, row.unit):>9} {rounded_down(ratio):5.2f}x{loss}")
    cells += (f"{note} {value:.4g}" for note, value in row.notes.items())
    return f"  {name:<38} {' | '.join(cells)}"


def ratios(row: Row) -> Iterator[tuple[str, str, float]]:
    """Each pdlib contender against each peer and the best of them, and the first against the other ones."""
    peers = {name: value for name, value in row.values.items() if library_of(name) in PEERS}
    ours = {name: value for name, value in row.values.items() if library_of(name) not in (*PEERS, OTHER)}
    for name in (name for name in row.values if library_of(name) == OTHER):
        yield _counterpart(name), name, row.values[name] / ours[_counterpart(name)]
    in_torch = [value for name, value in peers.items() if library_of(name) == "torch"]
    if len(peers) > max(len(in_torch), 1):
        peers[FASTEST] = min(peers.values())
    if len(in_torch) > 1:
        peers[FASTEST_TORCH] = min(in_torch)
    for index, (subject, base) in enumerate(ours.items()):
        for rival, value in (peers if index else ours | peers).items():
            if rival != subject:
                yield subject, rival, value / base


def summary(rows: Iterable[Row]) -> Iterator[str]:
    """The geometric mean of each kind of ratio, with the worst one and the number of losses."""
    found: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        for subject, rival, ratio in ratios(row) if row.group is not None else ():
            found[f"{row.group}{row.group and ': '}{subject} against {rival}"].append(ratio)
    for title, values in found.items():
        losses = f"behind in {sum(value < 1 for value in values)} of {len(values)}"
        mean, worst = rounded_down(geometric_mean(values)), rounded_down(min(values))
        yield f"  = {title:<50} {mean:5.2f}x  (worst {worst:.2f}x, {losses})"


def _counterpart(name: str) -> str:
    return name.replace(OTHER, "pdlib", 1)


def rounded_down(ratio: float) -> float:
    """To two places."""
    return math.floor(100 * ratio) / 100


def _amount(value: float, unit: str) -> str:
    if unit == "B":
        return f"{value / 1e6:.1f} MB"
    return f"{value * 1e6:.2f} us" if value < 1e-4 else f"{value * 1e3:.4g} ms"
