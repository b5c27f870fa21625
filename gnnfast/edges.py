"""Edge lists as callers pass them, and the sparse matrices that are described on top of them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnfast_kernels.buffers import MAX_COUNT, Survey

INDEX_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


class Edges:
    """Edges from sources to targets, in one of four forms:

    - `index` is [2, E]: sources, then targets.
    - `index` is [E]: the targets. Edge e comes from source e.
    - `ptr` alone: the edges into target i come from the sources ptr[i] to ptr[i + 1].
    - `ptr` and an [E] `index`: they come from the sources index[ptr[i]:ptr[i + 1]].
    """

    def __init__(self, index: Any, ptr: Any = None) -> None:
        self.index: Tensor | None = index
        self.ptr: Tensor | None = ptr
        self.tensor: Tensor = ptr if index is None else index
        self.surveys: list[Survey] | None = None  # of each row of `index`, then of `ptr`

    def survey(self) -> list[Survey]:
        if self.surveys is None:
            rows = [] if self.index is None else list(torch.atleast_2d(self.index))
            self.surveys = [_survey(each) for each in (*rows, self.ptr) if each is not None]
        return self.surveys

    def extent(self) -> int:
        """The least number of nodes that an `index` without a `ptr` needs."""
        return max([survey.high for survey in self.survey()]) + 1

    def check(self, sources: int, targets: int) -> None:
        """Raise unless every edge lies within these numbers of nodes."""
        check_count("nodes", max(sources, targets))
        surveys, index = self.survey(), self.index
        if len(surveys) == 2:
            _check_range(surveys[0], sources, "edge_index" if self.ptr is None else "adj")
        if self.ptr is not None:
            low, high, ascending, _ = surveys[-1]
            end = sources if index is None else index.shape[0]
            if self.ptr.shape[0] != targets + 1:
                raise ValueError(f"Expected 'ptr' to have {targets + 1} entries, got {self.ptr.shape[0]}")
            if not ascending or low < 0 or high > end or (index is not None and (low, high) != (0, end)):
                raise ValueError(
                    f"Expected 'ptr' to ascend within [0, {end}], got "
                    f"{'ascending' if ascending else 'unsorted'} values from {low} to {high}"
                )
        elif len(surveys) == 2:
            _check_range(surveys[1], targets, "edge_index")
        elif self.tensor.shape[0] != sources:
            raise ValueError(f"Expected an index for each of {sources} rows, got {self.tensor.shape[0]}")
        else:
            _check_range(surveys[0], targets, "index")

    def pairs(self, sources: int) -> tuple[Tensor, Tensor]:
        """The int64 source and target of each edge. A source in no segment gets the target past the last."""
        index, ptr = self.index, self.ptr
        if index is not None and index.dim() == 2:
            return index[0].long(), index[1].long()
        edge = torch.arange(sources if index is None else index.shape[0], device=self.tensor.device)
        if ptr is None:
            return edge, self.tensor.long()
        target = (torch.searchsorted(ptr.long().contiguous(), edge, right=True) - 1) % ptr.shape[0]
        return edge if index is None else index.long(), target


class Matrix(NamedTuple):
    """A [rows, cols] matrix with an entry at (target, source) for each edge. Values are passed apart."""

    edges: Edges
    rows: int
    cols: int
    flip: bool = False  # the entries are at (source, target) instead
    skip_loops: bool = False  # self loops have no entry
    fill: float = 0.0  # is added to the diagonal
    inherit: bool = False  # where a node has self loops, the last one's weight stands in for `fill`
    norm: str = ""  # "mean": rows are divided by their lengths; "gcn": D^-1/2 A D^-1/2 for row sums D
    transposed: bool = False  # stands for the transpose of all the above

    def transpose(self) -> "Matrix":
        return Matrix(*self[:-1], not self.transposed)

    def bare(self) -> "Matrix":
        """The same entries, without diagonal, normalisation or transposition."""
        return Matrix(self.edges, self.rows, self.cols, self.flip, self.skip_loops)

    def size(self) -> tuple[int, int]:
        return (self.cols, self.rows) if self.transposed else (self.rows, self.cols)

    def check(self) -> None:
        if self.flip:
            self.edges.check(self.rows, self.cols)
        else:
            self.edges.check(self.cols, self.rows)
        if self.rows != self.cols and (self.fill or self.norm == "gcn"):
            raise ValueError(f"Expected a square adjacency matrix, got {self.rows} x {self.cols}")

    def pairs(self) -> tuple[Tensor, Tensor]:
        """The int64 row and column of each edge."""
        source, target = self.edges.pairs(self.rows if self.flip else self.cols)
        return (source, target) if self.flip != self.transposed else (target, source)


def _survey(values: Tensor) -> Survey:
    if values.shape[0] == 0:
        return Survey(0, -1, True, 0)
    findings = [values.min(), values.max(), (values[1:] >= values[:-1]).all()]
    if not torch.compiler.is_compiling():
        findings = [torch.func.debug_unwrap(each) for each in findings]  # under vmap there is one per sample
    return Survey(int(findings[0].min()), int(findings[1].max()), bool(findings[2].all()), values.shape[0])


def _check_range(survey: Survey, count: int, name: str) -> None:
    if survey.low < 0:
        raise IndexError(f"Found negative indices in '{name}' (got {survey.low}); expected [0, {count})")
    if survey.high >= count:
        raise IndexError(
            f"Found indices in '{name}' that are larger than {count - 1} (got {survey.high}); "
            f"expected [0, {count})"
        )


def check_count(what: str, count: int) -> None:
    if not 0 <= count < MAX_COUNT:
        raise ValueError(f"Expected between 0 and {MAX_COUNT - 1} {what}, got {count}")
