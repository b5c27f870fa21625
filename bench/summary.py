"""Ratios of each peer's time to gnnfast's, from the records that the benchmarks leave."""

from collections import defaultdict
from statistics import geometric_mean

from gnnfast.measure import table

FASTEST = "the fastest peer"


def ratios(records):
    """{group: {peer: {case: ratio}}} from (group, extra_info) pairs."""
    groups = defaultdict(lambda: defaultdict(dict))
    for group, info in records:
        times = dict(info["seconds"])
        ours = times.pop("gnnfast")
        paths = [times.pop(name) for name in list(times) if name.startswith("torch.sparse.mm")]
        if paths:
            times["torch.sparse.mm"] = min(paths)  # the faster of its two paths
        groups[group][FASTEST][info["case"]] = min(times.values()) / ours
        for peer, time in times.items():
            groups[group][peer][info["case"]] = time / ours
    return groups


def summary(records):
    rows, worst_cases = [["", "cases", "geometric mean", "worst"]], [""]
    for group, peers in ratios(records).items():
        rows.append([group, "", "", ""])
        worst_cases.append("")
        for peer, cases in peers.items():
            if peer == FASTEST and len(peers) == 2:
                continue
            worst = min(cases, key=cases.get)
            rows.append(
                [
                    f"  {peer}",
                    str(len(cases)),
                    f"{geometric_mean(cases.values()):.2f}x",
                    f"{cases[worst]:.2f}x",
                ]
            )
            worst_cases.append(worst if len(cases) > 1 else "")
    return "\n".join(
        f"{line}  {case}".rstrip() for line, case in zip(table(rows).splitlines(), worst_cases, strict=True)
    )
