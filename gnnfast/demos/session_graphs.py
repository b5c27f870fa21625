"""All sessions of a log as graphs in a few flat arrays, and batches cut from them."""

from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

from .clicks import Log


class Sessions(NamedTuple):
    """Sessions in order of their ids. Each has a node per distinct item, in item order, and an edge
    for each pair of consecutive clicks. An item's number is the rank of its id among the log's items.
    """

    num_items: int
    item: np.ndarray  # of each node
    node_ptr: np.ndarray
    edges: np.ndarray  # [2, E], with nodes numbered within their session
    edge_ptr: np.ndarray
    bought: np.ndarray

    @property
    def clicks(self) -> np.ndarray:
        return np.diff(self.edge_ptr) + 1

    def batch(self, chosen: np.ndarray) -> Data:
        """The chosen sessions as one graph, with x [N, 1], edge_index, batch and y, as PyG collates them."""
        nodes, node_counts, offsets = _ranges(self.node_ptr, chosen)
        edges, edge_counts, _ = _ranges(self.edge_ptr, chosen)
        return Data(
            x=torch.from_numpy(self.item[nodes, None]).long(),
            edge_index=torch.from_numpy(self.edges.take(edges, axis=1) + np.repeat(offsets, edge_counts)),
            batch=torch.from_numpy(np.repeat(np.arange(len(chosen)), node_counts)),
            y=torch.from_numpy(self.bought[chosen]).float(),
        )


def _ranges(ptr: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ranges ptr[i]:ptr[i + 1] of the chosen i end to end, their lengths, and where each starts."""
    counts = ptr[chosen + 1] - ptr[chosen]
    offsets = counts.cumsum() - counts
    return np.repeat(ptr[chosen] - offsets, counts) + np.arange(counts.sum()), counts, offsets


def _starts(values: np.ndarray) -> np.ndarray:
    """Which of the sorted values differ from the one before."""
    return np.concatenate([[True], values[1:] != values[:-1]])


def build_sessions(log: Log) -> Sessions:
    """Clicks follow each other by time, and those at the same time in the order of the log."""
    items = np.unique(log.item)
    order = np.lexsort((log.time, log.session))
    first = _starts(log.session[order])
    bought = np.isin(log.session[order[first]], log.buyers)
    owner = first.cumsum(dtype=np.int32) - 1
    # Sorting the clicks by (session, item) numbers the nodes. Arrays go as soon as they can: logs are large.
    key = np.searchsorted(items, log.item)[order]
    key += owner * np.int64(len(items))
    order = key.argsort(kind="stable")
    key = key[order]
    new = _starts(key)
    key = key[new]
    node = np.empty_like(owner)
    node[order] = new.cumsum(dtype=np.int32) - 1
    del order
    node_ptr = np.searchsorted(key, np.arange(len(bought) + 1) * len(items))
    node -= node_ptr.astype(np.int32)[owner]
    edges = np.stack([node[:-1][~first[1:]], node[1:][~first[1:]]])
    edge_ptr = np.append(np.flatnonzero(first), len(first)) - np.arange(len(bought) + 1)
    return Sessions(len(items), (key % len(items)).astype(np.int32), node_ptr, edges, edge_ptr, bought)
