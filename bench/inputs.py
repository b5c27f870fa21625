"""The benchmarks' graphs and data sets: real ones under GNNFAST_DATA if it is set, else generated ones."""

import functools
import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import TUDataset

from gnnfast.demos.citations import generated_cora, planetoid
from gnnfast.demos.clicks import generated_log, read_log
from gnnfast.demos.session_graphs import build_sessions

DATA = Path(os.environ["GNNFAST_DATA"]) if os.environ.get("GNNFAST_DATA") else None

# Each real graph, and the generated one of about its size that stands in for it.
STAND_INS = {
    "pubmed": "power-20000-90000",
    "amazon-computers": "power-14000-290000",
    "road-usroads": "even-130000-330000",
    "coauthor-physics": "even-34000-500000",
    "musae-github": "power-38000-580000",
    "blogcatalog": "power-10000-670000",
    "com-dblp": "even-320000-2100000",
    "ego-twitter": "power-81000-2700000",
}
GRAPHS = list(STAND_INS if DATA else STAND_INS.values())
LARGE_GRAPHS = GRAPHS[-2:]
CORA = "Cora" if DATA else "generated Cora"
SESSIONS = "RecSys sample" if DATA else "generated sessions"
PROTEINS = "PROTEINS" if DATA else "generated proteins"


@functools.lru_cache(2)
def graph(name):
    """edge_index and the number of nodes. KIND-NODES-EDGES names a generated, symmetric graph."""
    if name in STAND_INS:
        stored = np.load(DATA / "graphs" / f"{name}.npz")
        edge_index, nodes = torch.from_numpy(stored["edge_index"]).long(), int(stored["num_nodes"])
        return torch.cat([edge_index, edge_index.flip(0)], 1) if stored["undirected"] else edge_index, nodes
    kind, nodes, edges = name.split("-")
    nodes, random = int(nodes), torch.Generator().manual_seed(0)
    source = (
        torch.rand(int(edges) // 2, generator=random, dtype=torch.float64) ** (3 if kind == "power" else 1)
        * nodes
    ).long()
    source *= kind != "star"
    half = torch.stack([source, (source + torch.randint(1, nodes, source.shape, generator=random)) % nodes])
    half = torch.randperm(nodes, generator=random)[half]
    return torch.cat([half, half.flip(0)], 1), nodes


def cora():
    return planetoid("Cora", DATA) if DATA else generated_cora()


@functools.cache
def log():
    if not DATA:
        return generated_log(16_000)
    return read_log(
        *(DATA / "yoochoose" / "rebuilt" / f"yoochoose-{kind}.dat" for kind in ("clicks", "buys"))
    )


@functools.cache
def sessions():
    return build_sessions(log())


def proteins(batch_size):
    """Batches of graphs for classification."""
    if DATA:
        with tempfile.TemporaryDirectory() as folder:  # PyG writes beside the raw files
            Path(folder, "PROTEINS").mkdir()
            Path(folder, "PROTEINS", "raw").symlink_to((DATA / "TU" / "PROTEINS" / "raw").absolute())
            graphs = list(TUDataset(folder, "PROTEINS", use_node_attr=True))
    else:
        sizes = torch.randint(5, 75, (1113,)).tolist()
        graphs = [
            Data(torch.rand(n, 4), torch.randint(n, (2, 4 * n)), y=torch.tensor([n % 2])) for n in sizes
        ]
    return [Batch.from_data_list(graphs[k : k + batch_size]) for k in range(0, len(graphs), batch_size)]
