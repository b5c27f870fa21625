"""The CUDA back end."""

from functools import partial

from ..extremum import extremum as _extremum
from ..sddmm import sddmm as _sddmm
from ..spmm import spmm as _spmm
from . import launch
from .launch import empty, ready
from .structure import build_csr, filter_edges
from .survey import copy_index, same
from .topk import topk

spmm = partial(_spmm, launch)
sddmm = partial(_sddmm, launch)
extremum = partial(_extremum, launch)

__all__ = [
    "build_csr",
    "copy_index",
    "empty",
    "extremum",
    "filter_edges",
    "ready",
    "same",
    "sddmm",
    "spmm",
    "topk",
]
