"""What the ratio table does not show, on Linux: python -m bench.resources [SECTION ...]"""

import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch

import gnnfast
from gnnfast.demos.clicks import generated_log, read_log
from gnnfast.demos.session_graphs import build_sessions
from gnnfast.measure import race, table
from gnnfast_kernels import cpu

from . import batches, inputs, layers, peers

CPU = torch.device("cpu")


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


def peak_of(call):
    """The MiB by which the process grows at most during a call."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    call()
    return megabytes("VmHWM") - before


def time_first_call(kind):
    data = inputs.cora()
    layer = gnnfast.accelerate(layers.LAYERS[kind](data.num_features, 64))
    start = time.perf_counter()
    layer(data.x, data.edge_index)
    return time.perf_counter() - start


def first_call():
    yield [f"First call on {inputs.CORA}", "empty cache, s", "later process, s"]
    for kind in layers.LAYERS:
        with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
            yield [kind, *(f"{in_new_process(time_first_call, kind):.2f}" for _ in range(2))]
    del os.environ["NUMBA_CACHE_DIR"]


def peak_of_steps(kind, graph, name):
    def steps(graph):
        step = layers.training_step(CPU, kind, graph, only=[name])[name]
        for _ in range(3):
            step()

    steps("power-3000-9000")  # loads code and libraries
    inputs.graph(graph)
    return peak_of(partial(steps, graph))


def memory():
    names = ["gnnfast", "PyG", *["DGL"] * bool(peers.dgl)]
    yield ["Peak of three training steps, with features and structure, MiB", *names]
    for graph in inputs.LARGE_GRAPHS:
        for kind in "GCN", "SAGE mean", "SAGE max":
            yield [
                f"{graph}, {kind}",
                *(f"{in_new_process(peak_of_steps, kind, graph, name):.0f}" for name in names),
            ]


def bandwidth():
    """Bytes are those that a kernel must move if no gathered row is found in a cache."""
    edge_index, nodes = inputs.graph("even-2000000-16000000")
    x, graph, edges = torch.randn(nodes, 128), gnnfast.Graph(edge_index), edge_index.shape[1]
    out, batch, row = torch.empty_like(x), torch.arange(nodes) // 30, 4 * x.shape[1]
    maxima = gnnfast.spmm(graph, leaf := x.detach().requires_grad_(), "max")
    work = {
        "torch's copy": (partial(out.copy_, x), 2 * nodes * row),
        "torch's sum": (x.sum, nodes * row),
        "SpMM sum": (partial(gnnfast.spmm, graph, x), (edges + nodes) * (row + 4)),
        "Neighbour max": (partial(gnnfast.spmm, graph, x, "max"), (edges + nodes) * (row + 4)),
        "Its backward": (
            partial(torch.autograd.grad, maxima, leaf, out, retain_graph=True),
            edges * (2 * row + 4) + 5 * nodes * row,
        ),
        "SDDMM": (partial(cpu.sddmm, edges, *edge_index.int(), x, out, False), edges * (2 * row + 12)),
        "Pooling sum": (partial(gnnfast.nn.global_add_pool, x, batch), nodes * (row * 31 // 30 + 12)),
    }
    for call, _ in work.values():
        call()
    rates = {
        name: work[name][1] / time for name, time in race({k: v[0] for k, v in work.items()}, CPU).items()
    }
    best = max(rates["torch's copy"], rates["torch's sum"])
    yield ["2M nodes, 16M random edges, width 128", "GB/s", "share of the faster of copy and sum"]
    for name, rate in rates.items():
        yield [name, f"{rate / 1e9:.0f}", f"{rate / best:.0%}"]


def cost_per_edge(graph):
    layers.layer(CPU, "GCN", "star-30000-90000", 32, form="new")["gnnfast"]()
    call, edges = layers.layer(CPU, "GCN", graph, 32, form="new")["gnnfast"], int(graph.split("-")[2])
    peak = peak_of(call)
    return f"{race({'': call}, CPU)[''] / edges * 1e9:.1f}", f"{peak * 2**20 / edges:.0f}"


def scaling():
    yield ["GCNConv(32, 32) on a new graph, forward and backward", "ns per edge", "bytes per edge"]
    for edges in 3_000_000, 10_000_000, 30_000_000:
        for kind in "even", "star":
            graph = f"{kind}-{edges // 15}-{edges}"
            yield [graph, *in_new_process(cost_per_edge, graph)]


def load(paths):
    start = time.perf_counter()
    sessions = build_sessions(read_log(*paths))
    return f"{sessions.clicks.sum():,}", f"{time.perf_counter() - start:.0f}", f"{megabytes('VmHWM'):.0f}"


def full_log():
    yield ["Clicks in a generated log", "s to graphs", "peak of the process, MiB"]
    with tempfile.TemporaryDirectory() as folder:
        yield in_new_process(load, batches.write_log(generated_log(9_250_000, 52_739), folder))


if __name__ == "__main__":
    sections = {each.__name__: each for each in (first_call, memory, bandwidth, scaling, full_log)}
    for name in sys.argv[1:] or sections:
        print(table(list(sections[name]())), end="\n\n", flush=True)
