"""Draws the ratios of a benchmark run: python -m bench.chart RESULTS.json docs/speed.png"""

import json
import sys
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from .summary import FASTEST, ratios


def draw(results, picture):
    run = json.loads(Path(results).read_text())
    groups = ratios((each["group"], each["extra_info"]) for each in run["benchmarks"])
    rows = {name: list(peers[FASTEST].values()) for name, peers in groups.items()}
    figure = Figure(figsize=(8, 1.2 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for y, cases in enumerate(rows.values()):
        mean = geometric_mean(cases)
        axes.barh(y, mean - 1, 0.7, left=1, color="#8fb8de")
        axes.plot(cases, [y] * len(cases), ".", color="#1b3a57", markersize=3)
        axes.annotate(f"{mean:.1f}x", (1.01, y), xycoords=("axes fraction", "data"), va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    ticks = [
        each for each in (0.5, 1, 2, 5, 10, 20, 50, 100) if axes.get_xlim()[0] <= each <= axes.get_xlim()[1]
    ]
    axes.set_xticks(ticks, [f"{each}x" for each in ticks])
    axes.set_yticks(range(len(rows)), [name.removeprefix("cpu: ") for name in rows])
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel="Bars: geometric means. Dots: single cases.")
    axes.minorticks_off()
    machine = run["machine_info"]
    setting = (
        machine["setting"].get("GPU")
        or f"{machine['cpu']['brand_raw']}, {machine['setting']['threads']} threads"
    )
    figure.suptitle(f"Times faster than the fastest peer in each case ({setting})")
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    draw(*sys.argv[1:])
