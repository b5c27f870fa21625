"""The dense-adjacency GCN: the oracle for the kernels and the baseline for their speed. Plain torch."""

import torch
from torch import Tensor
from torch.nn import Linear, Module


def dense_adjacency(edge_index: Tensor, num_nodes: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """The [N, N] matrix whose entry (i, j) counts the edges j -> i."""
    adjacency = torch.zeros(num_nodes, num_nodes, dtype=dtype, device=edge_index.device)
    return adjacency.index_put_((edge_index[1], edge_index[0]), adjacency.new_ones(()), accumulate=True)


def normalised(adjacency: Tensor) -> Tensor:
    """S (A + I) S by two dense products, where S holds the column sums of A + I to the power -1/2."""
    looped = adjacency + torch.eye(len(adjacency), dtype=adjacency.dtype, device=adjacency.device)
    scale = torch.diag(looped.sum(0).pow(-0.5))
    return scale @ looped @ scale


class DenseGCNLayer(Module):
    """relu(S (A + I) S Linear(h)). The matrix is normalised anew on every call: that cost is the baseline."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.linear = Linear(in_channels, out_channels)

    def forward(self, h: Tensor, adjacency: Tensor) -> Tensor:
        return torch.relu(normalised(adjacency) @ self.linear(h))


class DenseGCN(Module):
    """Two dense GCN layers, a Linear and a softmax: [N, in_channels] and [N, N] to class probabilities.

    >>> DenseGCN(3, 8, 2)(torch.ones(4, 3), torch.zeros(4, 4)).shape
    torch.Size([4, 2])
    """

    layer: type[Module] = DenseGCNLayer

    def __init__(self, in_channels: int = 1433, hidden_channels: int = 64, out_channels: int = 7) -> None:
        super().__init__()
        self.conv1 = self.layer(in_channels, hidden_channels)
        self.conv2 = self.layer(hidden_channels, hidden_channels)
        self.classifier = Linear(hidden_channels, out_channels)

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        return self.classifier(self.conv2(self.conv1(x, adjacency), adjacency)).softmax(dim=-1)
