"""The prebuilt graph."""

import operator
from typing import Any

import torch
from torch import Tensor

from . import cache
from .edges import Edges
from .inputs import as_index, as_weight
from .route import DIRECT, readable, route
from .structure import Structure


class Graph:
    """A graph that is checked once and never changes. The layers take it in place of `edge_index`.

    Args:
        edge_index: [2, E] sources and targets. It is copied.
        edge_weight: [E] or None. It is copied unless it requires a gradient; then the graph follows it.
        num_nodes: by default, the number of rows of the features that the graph is used with.

    >>> graph = Graph(torch.tensor([[0, 1], [1, 2]]))
    >>> graph
    Graph(num_nodes=3, num_edges=2)
    """

    def __init__(
        self, edge_index: Tensor, edge_weight: Tensor | None = None, num_nodes: int | None = None
    ) -> None:
        index = as_index(edge_index, "edge_index", 2)
        self._size = (
            num_nodes if num_nodes is None or torch.compiler.is_compiling() else operator.index(num_nodes)
        )
        self._weight = weight = None if edge_weight is None else as_weight(edge_weight, Edges(index))
        self._edges = Edges(index)
        if torch.compiler.is_compiling():
            return
        with torch.inference_mode(False):  # a graph may be built during evaluation and trained on later
            if edge_weight is not None and weight is not None:
                self._weight = edge_weight if edge_weight.requires_grad else weight.clone()
            if route(index, weight) == DIRECT:
                self._edges = Structure.copy_of(index, None)
            else:
                self._edges = Edges(index.clone())
        if isinstance(self._edges, Structure):
            cache.graphs[self._edges.tensor.data_ptr()] = self._edges
            if self._weight is not None and not self._weight.requires_grad:
                self._edges.pin(self._weight)
        if readable(index):
            self._edges.check(self.num_nodes, self.num_nodes)

    @property
    def num_nodes(self) -> int:
        """As given, or else one more than the largest index."""
        return self._edges.extent() if self._size is None else self._size

    @property
    def num_edges(self) -> int:
        return self._edges.tensor.shape[1]

    @property
    def device(self) -> torch.device:
        return self._edges.tensor.device

    @property
    def edge_index(self) -> Tensor:
        """An int64 copy of the edges."""
        return self._edges.tensor.to(torch.int64, copy=True)

    @property
    def edge_weight(self) -> Tensor | None:
        """A copy of the weights, or the weights themselves if they require a gradient."""
        weight = self._weight
        return weight if weight is None or weight.requires_grad else weight.clone()

    def to(self, device: torch.device | str) -> "Graph":
        """The same graph on another device."""
        weight = self._weight
        return Graph(self._edges.tensor.to(device), None if weight is None else weight.to(device), self._size)

    def __reduce__(self) -> tuple[Any, ...]:
        # Not copies: a tensor that is sent to another process must outlive the sending.
        return Graph, (self._edges.tensor, self._weight, self._size)

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"
