"""What the convolutions share: the choice between the kernels and PyG's message passing."""

from typing import Any, Optional

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing, aggr

from gnnfast_kernels.buffers import ACCUMULATOR

from ..adjacency import from_edge_list, from_sparse, is_sparse
from ..edges import Matrix
from ..graph import Graph
from ..ops.scatter import scatter
from ..route import KERNELS, readable, route
from .base import Layer, untouched

REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
STEPS = ("propagate", "message", "aggregate", "message_and_aggregate", "update")
HOOKS = tuple(f"_{step}_forward_{kind}" for step in STEPS[:-1] for kind in ("pre_hooks", "hooks"))
# Gathering one element of a neighbour takes about as long as this many multiply-adds of a dense product.
GATHER_COST = 4


class Conv(Layer, MessagePassing):
    """Comes before PyG's layer among a convolution's bases."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # PyG puts these on an instance when explanation is switched on and off.
        cls._orig_propagate = cls._jinja_propagate = cls.propagate
        ours = [each for each in cls.__mro__ if each.__module__.startswith(("gnnfast.", "torch_geometric."))]
        theirs = [each for each in cls.__mro__ if each not in ours]
        cls._overrides = next((step for step in STEPS for each in theirs if step in vars(each)), "")

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Leave `propagate` alone. PyG would generate one per class, from whichever instance came first."""

    def propagate(self, edge_index: Any, size: Any = None, **kwargs: Any) -> Tensor:
        return MessagePassing.propagate(self, edge_index, size, **kwargs)

    def aggregate(
        self,
        inputs: Tensor,
        index: Tensor,
        ptr: Optional[Tensor] = None,  # noqa: UP045 (PyG's inspector cannot read the | form)
        dim_size: Optional[int] = None,  # noqa: UP045
    ) -> Tensor:
        reductions = self._reductions()
        if reductions is None:
            return MessagePassing.aggregate(self, inputs, index, ptr, dim_size)
        return self._combine([scatter(inputs, index, self.node_dim, dim_size, each) for each in reductions])

    def _reductions(self) -> list[str] | None:
        """What the aggregation module computes, if there are kernels for all of it."""
        module: Any = self._modules.get("aggr_module")
        reduce = REDUCTIONS.get(type(module))
        if reduce is not None:
            return [reduce] if untouched(module) else None
        if type(module) is not aggr.MultiAggregation or not untouched(module):
            return None
        found = [
            REDUCTIONS[type(part)] for part in module.aggrs if type(part) in REDUCTIONS and untouched(part)
        ]
        return found if len(found) == len(module.aggrs) else None

    def _combine(self, outs: list[Tensor]) -> Tensor:
        return outs[0] if len(outs) == 1 else self.aggr_module.combine(outs)

    def _needs_messages(self, x: Any, adj: Any) -> str | None:
        """Why this call must go through PyG's message passing, if it must."""
        state = self.__dict__
        if state["_explain"]:
            return "an explainer's edge mask is set"
        for name in HOOKS:
            if state[name]:
                return "a message passing hook is registered"
        if self._overrides:
            return f"a subclass overrides {self._overrides}()"
        for step in STEPS:
            if step in state and getattr(state[step], "__func__", None) is not type(self).propagate:
                return f"{step}() was replaced"
        if self._reductions() is None:
            return f"the aggregation {self.aggr} has no kernel, or is hooked"
        if x is not None:
            if not isinstance(x, Tensor) or x.dtype not in ACCUMULATOR or x.dim() < 2:
                return "the features are not a floating-point matrix"
            if self.node_dim != -2 and self.node_dim != x.dim() - 2:
                return f"node_dim is {self.node_dim}"
        if self.flow != "source_to_target" and is_sparse(adj):
            return "a sparse matrix cannot flow from target to source"
        return None

    def why_not(self, x: Any = None, edge_index: Any = None, *args: Any, **kwargs: Any) -> str | None:
        x = x[0] if isinstance(x, (tuple, list)) else x
        way = route(x) if isinstance(x, Tensor) else KERNELS[0]
        return self._needs_messages(x, edge_index) or (None if way in KERNELS else way)

    def _matrix(self, adj: Any, x: Tensor, rows: int) -> tuple[Matrix, Tensor | None]:
        """The matrix that aggregates x, with `rows` rows unless `adj` is a sparse matrix itself."""
        cols, way = (
            x.shape[-2],
            route(x, adj if type(adj) is Tensor and adj.layout == torch.strided else None),
        )
        if not is_sparse(adj):
            return from_edge_list(adj, way, x.device, rows, cols, self.flow != "source_to_target")
        matrix, weight = from_sparse(adj, way, x.device)
        if matrix.cols != cols:
            raise ValueError(f"Expected features for the {matrix.cols} columns of the adjacency, got {cols}")
        return matrix, weight

    def _for_pyg(self, adj: Any, x: Any, rows: int | None = None) -> Any:
        """`adj` in a form that PyG takes, with its indices checked as they would be for the kernels."""
        if isinstance(x, Tensor) and -x.dim() <= self.node_dim < x.dim() and readable(x):
            nodes = x.shape[self.node_dim]
            self._matrix(adj, x.new_empty(nodes, 0), nodes if rows is None else rows)[0].check()
        if isinstance(adj, Graph):
            return adj.edge_index
        return adj.long() if type(adj) is Tensor and not is_sparse(adj) else adj


def aggregates_first(matrix: Matrix, x: Tensor, weight: Tensor) -> bool:
    """Whether (A @ x) @ weight.T, with its gradients, is less work than A @ (x @ weight.T)."""
    out_channels, in_channels = weight.shape
    if torch.jit.is_tracing():  # a trace is checked against a second one without gradients
        return bool(in_channels < out_channels)
    learning = torch.is_grad_enabled()
    back, learns = learning and x.requires_grad, learning and weight.requires_grad
    if torch.compiler.is_compiling():  # the graph's sizes must not enter the guards
        return in_channels * (1 + back) < out_channels * (1 + (back or learns))
    gather = GATHER_COST * (matrix.edges.tensor.shape[-1] + matrix.rows)
    product = in_channels * out_channels * (1 + back + learns)
    before = gather * in_channels * (1 + back) + product * matrix.rows
    return before < gather * out_channels * (1 + (back or learns)) + product * matrix.cols
