"""Times calls side by side, and lays out the results."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch


def seconds(call: Callable[[], Any], device: torch.device, repeat: int = 1) -> float:
    """The time that one call takes, including the work that it queues on the device."""
    wait = torch.cpu.synchronize if device.type == "cpu" else torch.accelerator.synchronize
    wait(device)
    start = time.perf_counter()
    for _ in range(repeat):
        call()
    wait(device)
    return (time.perf_counter() - start) / repeat


def race(
    calls: Mapping[str, Callable[[], Any]], device: torch.device, rounds: int = 5, spell: float = 0.02
) -> dict[str, float]:
    """The median seconds per call. The calls take turns, so that noise falls on all alike.

    A turn lasts about `spell` seconds, or one call if that is longer. A short call is first made untimed,
    since waking threads that slept through another's turn can take milliseconds. Make each once beforehand.
    """
    times = {name: [seconds(call, device)] for name, call in calls.items()}
    repeats = dict.fromkeys(calls, 1)
    for name, call in calls.items():
        times[name].append(seconds(call, device))  # the first may have compiled the check of a cached graph
        if min(times[name]) < spell:
            times[name].clear()
            repeats[name] = int(spell / seconds(call, device)) + 1
    for _ in range(rounds):
        for name, call in calls.items():
            if len(times[name]) < rounds:
                if repeats[name] > 1:
                    call()
                times[name].append(seconds(call, device, repeats[name]))
    return {name: statistics.median(each) for name, each in times.items()}


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned text: the first column to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)
