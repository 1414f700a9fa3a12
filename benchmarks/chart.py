"""`python -m benchmarks.chart RESULTS.json CHART.svg`: each suite's lead over PyTorch and over the best peer."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.case import Row
from benchmarks.report import FASTEST, FASTEST_TORCH, ratios, rounded_down

# For each rival: its label, its colour and its offset within a line.
RIVALS = {"torch": ("against PyTorch", "#d55e00", -0.17), FASTEST: ("against the best peer", "#0072b2", 0.17)}
TICKS = (0.25, 0.5, 1, 2, 4, 8)


def leads(suites: dict[str, Any]) -> dict[str, dict[str, list[float]]]:
    """For each suite or group, and each rival, the first contender's ratio in every case."""
    found: dict[str, dict[str, list[float]]] = {}
    for suite, cases in suites.items():
        for row in (Row(**case) for case in cases.values() if case["group"] is not None):
            own = {rival: ratio for subject, rival, ratio in ratios(row) if subject == next(iter(row.values))}
            if FASTEST_TORCH in own:
                own["torch"] = own[FASTEST_TORCH]
            title = ", ".join(filter(None, [suite.replace("_", " "), row.group]))
            for rival in RIVALS.keys() & own.keys():
                found.setdefault(title, {}).setdefault(rival, []).append(own[rival])
    return found


def draw(results: dict[str, Any]) -> Figure:
    """A small dot for each case and a large one for their geometric mean, on a scale where 2x and 1/2x look alike."""
    lines = leads(results["suites"])
    figure = Figure((8, 1.4 + 0.6 * len(lines)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", linewidth=1)
    for rival, (label, colour, offset) in RIVALS.items():
        for index, by_rival in enumerate(lines.values()):
            if values := by_rival.get(rival):
                mean, height = geometric_mean(values), index + offset
                shown = np.clip(values, TICKS[0], TICKS[-1])
                axes.plot(shown, [height] * len(values), ".", color=colour, alpha=0.35)
                axes.plot(mean, height, "o", color=colour, label=label)
                figure_shown = f"{rounded_down(mean):.2f}x"
                axes.text(1.01, height, figure_shown, color=colour, va="center", transform=axes.get_yaxis_transform())
                label = ""
    axes.set_xscale("log", base=2)
    axes.set_xticks(TICKS, [f"{TICKS[0]}x or less", *(f"{tick}x" for tick in TICKS[1:-1]), f"{TICKS[-1]}x or more"])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(range(len(lines)), list(lines))
    axes.set(ylim=(len(lines) - 0.5, -0.5), xlabel="The peer's time or memory over pdlib's. Left of 1x, pdlib loses.")
    axes.set_title(f"oneDNN {results['versions']['onednn']}, {results['machine']}", loc="left", fontsize="medium")
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description="Draw saved results.")
    parser.add_argument("results", type=Path, help="from --json")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    args = parser.parse_args()
    # Fixed ids and no date, so that the same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "pdlib", "svg.fonttype": "none"}):
        draw(json.loads(args.results.read_text())).savefig(args.chart, metadata={"Date": None})
