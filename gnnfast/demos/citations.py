"""Citation graphs for `gnnfast gcn`: the Planetoid data sets, or a generated graph of Cora's shape."""

import os
import pickle
from pathlib import Path

import torch
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.io import read_planetoid_data
from torch_geometric.utils import index_to_mask, remove_self_loops, to_undirected

from .errors import UserError

DATASETS = ("Cora", "CiteSeer", "PubMed")
PARTS = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")


def generated_cora(seed: int = 0) -> Data:
    """2,708 nodes in 7 classes with 1,433 binary features. Edges and words lean towards a node's class."""
    nodes, words, classes, links, words_per_node = 2708, 1433, 7, 5300, 18
    random = torch.Generator().manual_seed(seed)

    def leaning(labels: torch.Tensor, count: int, share: float) -> torch.Tensor:
        """Random numbers below `count`, of which `share` equal the label modulo the number of classes."""
        anything = torch.randint(count, labels.shape, generator=random)
        own = torch.randint(count // classes, labels.shape, generator=random) * classes + labels
        return torch.where(torch.rand(labels.shape, generator=random) < share, own, anything)

    y = torch.arange(nodes) % classes
    x = torch.zeros(nodes, words).scatter_(1, leaning(y[:, None].expand(-1, words_per_node), words, 0.3), 1.0)
    source = (torch.rand(links, generator=random) ** 2 * nodes).long()
    edge_index = remove_self_loops(torch.stack([source, leaning(y[source], nodes, 0.78)]))[0]
    order = torch.arange(nodes)
    masks = {
        "train_mask": index_to_mask(order[1000:1140], nodes),
        "test_mask": index_to_mask(order[-1000:], nodes),
    }
    return Data(x=x, edge_index=to_undirected(edge_index, num_nodes=nodes), y=y, **masks)


def planetoid(name: str, folder: Path | None) -> Data:
    """Read a data set from `folder`, writing nothing there. If it is absent, download it."""
    fallback = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gnnfast", "data")
    folder = folder or fallback
    files = [f"ind.{name.lower()}.{part}" for part in PARTS]
    for root in folder / "Planetoid", folder, fallback / "Planetoid":
        raw = root / name / "raw"
        if all((raw / file).is_file() for file in files):
            try:
                return read_planetoid_data(str(raw), name)
            except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
                raise UserError(
                    f"The files in {raw} are damaged ({error}). Delete them and run again."
                ) from error
    writable = os.access(folder, os.W_OK) or not folder.exists()
    try:
        return Planetoid(str((folder if writable else fallback) / "Planetoid"), name)[0]
    except Exception as error:  # the HTTP client's errors share no narrower base
        raise UserError(
            f"Could not download {name} ({error}). Fetch the eight files ind.{name.lower()}.* from "
            f"{Planetoid.url} into {folder / 'Planetoid' / name / 'raw'}, or leave out --dataset to use a "
            "generated graph."
        ) from error
