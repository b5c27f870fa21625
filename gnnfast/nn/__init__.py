"""Drop-in layers for PyTorch Geometric."""

from .gcn import GCNConv
from .max_pool_sage import MaxPoolSAGEConv
from .pool import global_add_pool, global_max_pool, global_mean_pool
from .sage import SAGEConv
from .topk import TopKPooling
from .twin import SparseGCN

__all__ = [
    "GCNConv",
    "MaxPoolSAGEConv",
    "SAGEConv",
    "SparseGCN",
    "TopKPooling",
    "global_add_pool",
    "global_max_pool",
    "global_mean_pool",
]
