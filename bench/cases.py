"""The table of benchmark cases. The summary has a row for each group."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import torch

from . import batches, layers, operations
from .inputs import CORA, GRAPHS, LARGE_GRAPHS, PROTEINS, SESSIONS


class Case(NamedTuple):
    group: str
    contenders: Callable
    options: dict
    wide: bool = False
    threads: int | None = None
    devices: tuple = ("cpu", "cuda")

    @property
    def name(self):
        return " ".join(
            f"{key}={value}".replace("torch.", "") for key, value in self.options.items() if key != "only"
        )


def grid(group, contenders, wide=False, threads=None, devices=("cpu", "cuda"), **axes):
    """A case for each combination of the options that are lists."""
    values = product(*(each if isinstance(each, list) else [each] for each in axes.values()))
    return [
        Case(group, contenders, dict(zip(axes, each, strict=True)), wide, threads, devices) for each in values
    ]


WIDTHS = [7, 16, 47, 64, 128, 256]
CONVS = ["GCN", "SAGE mean", "SAGE max"]
KINDS = [*CONVS, "MaxPoolSAGE", "TopK"]
TINY, SMALL, MEDIUM = "even-10-30", "power-700-4000", "power-23000-310000"
SHAPES = ["even-52000-700000", "power-52000-700000", "star-52000-700000"]
HUGE = ["even-2000000-30000000", "power-2000000-30000000", "star-2000000-30000000"]
FAST_PEERS = ("gnnfast", "PyG on CSR", "DGL", "torch_sparse")
spmm, grouped, layer, step = operations.spmm, operations.grouped, layers.layer, layers.training_step

CASES = [
    *grid("SpMM sum", spmm, graph=GRAPHS, width=WIDTHS),
    *grid("Neighbour max", spmm, graph=GRAPHS, width=[16, 47, 128], reduce="max"),
    *grid("Neighbour max", spmm, True, graph=GRAPHS, width=[7, 64, 256], reduce="max"),
    *grid("Neighbour max, with backward", spmm, graph=GRAPHS, width=[16, 64], reduce="max", backward=True),
    *grid(
        "Neighbour max, with backward",
        spmm,
        True,
        graph=GRAPHS,
        width=[7, 47, 128, 256],
        reduce="max",
        backward=True,
    ),
    *[
        case
        for reduce, function in product(["sum", "mean", "max"], ["scatter", "pool", "segment"])
        for rows, groups in [(4000, 128), (100_000, 5000)]
        for case in grid(
            f"{function} {reduce}, with backward",
            grouped,
            function=function,
            rows=rows,
            groups=groups,
            width=[16, 128],
            reduce=reduce,
        )
    ],
    *grid("scatter_max", operations.scatter_max, rows=100_000, groups=5000, width=[1, 64]),
    *[
        case
        for kind in KINDS
        for case in grid(
            f"{kind} layer",
            layer,
            kind=kind,
            graph=[TINY, SMALL, MEDIUM],
            width=64,
            train=[False, True],
            form="new",
        )
    ],
    *grid(f"{CORA} step", layers.cora_step, recipe="published"),
    *grid(f"{CORA} step, with input dropout", layers.cora_step, True, recipe="standard"),
    *grid("Training step, large graphs", step, graph=LARGE_GRAPHS[1], kind=CONVS, only=FAST_PEERS),
    *grid("Training step, large graphs, all peers", step, True, graph=LARGE_GRAPHS, kind=CONVS),
    *grid(f"{SESSIONS}: three blocks", batches.session_blocks, batch_size=[512, 1024]),
    *grid(f"{SESSIONS}: epoch", batches.session_epoch, batch_size=512),
    *grid(f"{SESSIONS}: epoch", batches.session_epoch, True, batch_size=1024),
    *grid("Log to graphs", batches.session_loading, True, devices=("cpu",), sessions=1_000_000),
    *grid(f"{PROTEINS}: TopK classifier epoch", batches.proteins_epoch, batch_size=128),
    *grid(
        "SpMM sum, beyond the cache",
        spmm,
        devices=("cuda",),
        graph=[HUGE[1], "even-5000000-100000000"],
        width=[32, 128],
    ),
    *grid(
        "Neighbour max, beyond the cache",
        spmm,
        devices=("cuda",),
        graph=HUGE[1],
        width=64,
        reduce="max",
        backward=True,
    ),
    *grid(
        "Training step, beyond the cache",
        step,
        devices=("cuda",),
        graph=HUGE[1],
        kind="GCN",
        width=64,
        classes=64,
    ),
    # The wide matrix.
    *grid("SpMM sum, other graphs and widths", spmm, True, graph=SHAPES, width=[1, 3, 24, 100, 602]),
    *grid("SpMM sum, 30M edges", spmm, True, graph=HUGE, width=32),
    *grid("SpMM sum, weighted", spmm, True, graph=GRAPHS, width=[16, 128], weighted=True),
    *grid("SpMM sum, with backward", spmm, True, graph=GRAPHS, width=[16, 128], backward=True),
    *grid("SpMM sum, torch.sparse input", spmm, True, graph=GRAPHS, width=[16, 128], form="CSR"),
    *grid("SpMM sum, bfloat16", spmm, True, graph=GRAPHS, width=[16, 128], dtype=torch.bfloat16),
    *grid("SpMM sum, one thread", spmm, True, 1, ("cpu",), graph=GRAPHS, width=[16, 128]),
    *grid(
        "Layers: degrees and widths",
        layer,
        True,
        graph=SHAPES,
        kind=KINDS,
        width=[1, 24, 100],
        train=[False, True],
    ),
    *grid(
        "Layers: tiny graphs",
        layer,
        True,
        graph=TINY,
        kind=KINDS,
        width=[1, 300],
        train=[False, True],
        form=["edge_index", "new"],
    ),
    *grid(
        "Layers: width 1,433",
        layer,
        True,
        graph=[SMALL, "even-3000-11000"],
        kind=CONVS,
        width=1433,
        out=[16, 256],
        train=[False, True],
    ),
    *grid(
        "Layers: Graph and CSR input",
        layer,
        True,
        graph=[TINY, MEDIUM],
        kind=CONVS,
        width=[8, 100],
        train=[False, True],
        form=["Graph", "CSR"],
    ),
    *grid(
        "Layers: edge weights",
        layer,
        True,
        graph=[TINY, MEDIUM],
        kind="GCN",
        width=[8, 100],
        train=[False, True],
        form="weights",
    ),
    *grid(
        "Layers: sampled bipartite batches",
        layer,
        True,
        graph=[SMALL, "even-60000-90000"],
        kind=CONVS[1:],
        width=100,
        out=[47, 256],
        train=[False, True],
        form="bipartite",
    ),
    *grid(
        "Layers: bfloat16",
        layer,
        True,
        graph=[SMALL, MEDIUM],
        kind=KINDS,
        width=48,
        train=[False, True],
        dtype=torch.bfloat16,
    ),
    *grid(
        "Layers: one thread",
        layer,
        True,
        1,
        ("cpu",),
        graph=[SMALL, MEDIUM],
        kind=KINDS,
        width=48,
        form="new",
    ),
    *grid("Layers: compiled", layer, True, graph=[TINY, MEDIUM], kind=KINDS[:4], width=48, compiled=True),
    *grid("Layers: 30M edges", layer, True, graph=HUGE[1], kind=CONVS, width=8, form="new"),
]
