"""The table of benchmark cases. The summary has a row for each group."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import torch

from . import batches, layers, operations
from .inputs import CORA, GRAPHS, LARGE_GRAPHS, PROTEINS, SESSIONS


class Case(NamedTuple):
    group: str
    contenders: Callable
    options: dict
    threads: int | None = None
    devices: tuple = ("cpu", "cuda")

    @property
    def name(self):
        shown = {key: value for key, value in self.options.items() if key != "only"}
        return " ".join(f"{key}={value}".replace("torch.", "") for key, value in shown.items())


def grid(group, contenders, threads=None, devices=("cpu", "cuda"), **axes):
    """A case for each combination of the options that are lists."""
    values = product(*(each if isinstance(each, list) else [each] for each in axes.values()))
    return [Case(group, contenders, dict(zip(axes, each, strict=True)), threads, devices) for each in values]


CONVS = ["GCN", "SAGE mean", "SAGE max"]
KINDS = [*CONVS, "MaxPoolSAGE", "TopK"]
TINY, SMALL, MEDIUM = "even-10-30", "power-700-4000", "power-23000-310000"
SHAPES = ["even-52000-700000", "power-52000-700000", "star-52000-700000"]
HUGE = ["even-2000000-30000000", "power-2000000-30000000", "star-2000000-30000000"]
FAST_PEERS = ("gnnfast", "PyG on CSR", "DGL", "torch_sparse")

spmm = partial(grid, contenders=operations.spmm, graph=GRAPHS, width=[16, 128])
maxima = partial(spmm, reduce="max")
grouped = partial(
    grid, contenders=operations.grouped, function=["scatter", "pool", "segment"], width=[16, 128]
)
layer = partial(grid, contenders=layers.layer, kind=KINDS, train=[False, True])
step = partial(grid, contenders=layers.training_step, kind=CONVS)
ON_GPU, ONE_THREAD = {"devices": ("cuda",)}, {"threads": 1, "devices": ("cpu",)}

CASES = [
    *spmm("SpMM sum, beyond the cache", graph=[HUGE[1], "even-5000000-100000000"], width=[32, 128], **ON_GPU),
    *maxima("Neighbour max, beyond the cache", graph=HUGE[1], width=64, backward=True, **ON_GPU),
    *step("Training step, beyond the cache", graph=HUGE[1], kind="GCN", width=64, classes=64, **ON_GPU),
    *grid(f"{CORA} step", layers.cora_step, recipe="published"),
    *grid(f"{SESSIONS}: three blocks", batches.session_blocks, batch_size=[512, 1024]),
    *grid(f"{SESSIONS}: epoch", batches.session_epoch, batch_size=[512, 1024]),
    *grid(f"{PROTEINS}: TopK classifier epoch", batches.proteins_epoch, batch_size=128),
    *step("Training step, large graphs", graph=LARGE_GRAPHS[1], only=FAST_PEERS),
    *spmm("SpMM sum", width=[7, 16, 47, 64, 128, 256]),
    *maxima("Neighbour max", width=[16, 47, 128]),
    *maxima("Neighbour max, with backward", width=[16, 64], backward=True),
    *grouped("Grouped sum and mean, 100,000 rows", rows=100_000, groups=5000, reduce=["sum", "mean"]),
    *grouped("Grouped sum and mean, 4,000 rows", rows=4000, groups=128, reduce=["sum", "mean"]),
    *grouped("Grouped max, 100,000 rows", rows=100_000, groups=5000, reduce="max"),
    *grouped("Grouped max, 4,000 rows", rows=4000, groups=128, reduce="max"),
    *grid("scatter_max", operations.scatter_max, rows=100_000, groups=5000, width=[1, 64]),
    *layer("Convolutions, new graph of 23,000 nodes", graph=MEDIUM, kind=KINDS[:4], width=64, form="new"),
    *layer("Convolutions, new graph of 700 nodes", graph=SMALL, kind=KINDS[:4], width=64, form="new"),
    *layer("TopKPooling, new graph of 23,000 nodes", graph=MEDIUM, kind="TopK", width=64, form="new"),
    *layer("TopKPooling, new graph of 700 nodes", graph=SMALL, kind="TopK", width=64, form="new"),
    *layer("Layers, new graph of 10 nodes", graph=TINY, width=64, form="new"),
]

# What --wide adds.
WIDE = [
    *maxima("Neighbour max", width=[7, 64, 256]),
    *maxima("Neighbour max, with backward", width=[7, 47, 128, 256], backward=True),
    *grid(f"{CORA} step, with input dropout", layers.cora_step, recipe="standard"),
    *step("Training step, large graphs, all peers", graph=LARGE_GRAPHS),
    *grid("Log to graphs", batches.session_loading, devices=("cpu",), sessions=1_000_000),
    *spmm("SpMM sum, other graphs and widths", graph=SHAPES, width=[1, 3, 24, 100, 602]),
    *spmm("SpMM sum, 30M edges", graph=HUGE, width=32),
    *spmm("SpMM sum, weighted", weighted=True),
    *spmm("SpMM sum, with backward", backward=True),
    *spmm("SpMM sum, torch.sparse input", form="CSR"),
    *spmm("SpMM sum, bfloat16", dtype=torch.bfloat16),
    *spmm("SpMM sum, one thread", **ONE_THREAD),
    *layer("Layers, new graph of 10 nodes", graph=TINY, width=[1, 300], form="new"),
    *layer("Layers, fixed graph of 10 nodes", graph=TINY, width=[1, 300]),
    *layer("Layers, fixed graph of 10 nodes", graph=TINY, kind=CONVS, width=100, form=["Graph", "CSR"]),
    *layer("Layers, fixed graph of 10 nodes", graph=TINY, kind="GCN", width=100, form="weights"),
    *layer("Layers, other degrees and widths", graph=SHAPES, width=[1, 24, 100]),
    *layer("Layers, width 1,433", graph=[SMALL, "even-3000-11000"], kind=CONVS, width=1433, out=[16, 256]),
    *layer("Layers, Graph and CSR input", graph=MEDIUM, kind=CONVS, width=[8, 100], form=["Graph", "CSR"]),
    *layer("Layers, edge weights", graph=[SMALL, MEDIUM], kind="GCN", width=[8, 100], form="weights"),
    *layer(
        "Layers, sampled bipartite batches",
        graph=[SMALL, "even-60000-90000"], kind=CONVS[1:], width=100, out=[47, 256], form="bipartite",
    ),
    *layer("Layers, bfloat16", graph=[SMALL, MEDIUM], width=48, dtype=torch.bfloat16),
    *layer("Layers, one thread", graph=[SMALL, MEDIUM], width=48, train=True, form="new", **ONE_THREAD),
    *layer("Layers, compiled", graph=[TINY, MEDIUM], kind=KINDS[:4], width=48, train=True, compiled=True),
    *layer("Layers, 30M edges", graph=HUGE[1], kind=CONVS, width=8, train=True, form="new"),
]  # fmt: skip
