"""A private, surveyed copy of an edge list, and what the kernels need from it, built on first use."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnfast_kernels import backend
from gnnfast_kernels.buffers import Csr, Survey

from .edges import Edges, Matrix, check_count
from .normalise import diagonal_and_scales
from .streams import StreamOrder

# How many variants (sizes, directions, dtypes) a structure remembers before it starts afresh.
VARIANTS = 12


class Operands(NamedTuple):
    """A matrix as the kernels take it. The weights are in the order of the CSR's entries."""

    csr: Csr
    weight: Tensor | None
    diagonal: Tensor | None = None
    row_scale: Tensor | None = None
    col_scale: Tensor | None = None
    averages: bool = False


class Structure(Edges):
    """Owns int32 indices that nobody else can change, so a check of their bounds holds for good."""

    def __init__(self, index: Any, ptr: Any, surveys: list[Survey], has_loops: bool) -> None:
        self.index, self.ptr, self.surveys, self.has_loops = index, ptr, surveys, has_loops
        self.tensor = tensor = ptr if index is None else index
        self.kernels, self.device = backend(tensor), tensor.device
        self._streams = StreamOrder(tensor.get_device()) if tensor.is_cuda else None
        self._rows: tuple[Tensor, ...] = ()
        self._csrs: dict[Any, Csr] = {}
        self._operands: dict[Any, Operands] = {}
        # Constant weights that this structure owns, each with its operands: a Graph's, and the latest.
        self._weights: list[tuple[Tensor | None, dict[Any, Operands]]] = [(None, {}), (None, {})]

    @staticmethod
    def copy_of(index: Tensor | None, ptr: Tensor | None) -> "Structure":
        surveys, has_loops = [], False
        if index is not None:
            check_count("edges", index.shape[-1])
            index, surveys, has_loops = backend(index).copy_index(index)
        if ptr is not None:
            check_count("segments", ptr.shape[0] - 1)
            ptr, (survey,), _ = backend(ptr).copy_index(ptr)
            assert ptr is not None
            surveys = [*surveys, survey._replace(longest=int(ptr.diff().max()) if ptr.shape[0] > 1 else 0)]
            has_loops = index is not None  # it may
        return Structure(index, ptr, surveys, has_loops)

    def matches(self, index: Tensor | None, ptr: Tensor | None) -> bool:
        same = self.kernels.same
        return (index is None or same(index, self.index)) and (ptr is None or same(ptr, self.ptr))

    def pin(self, weight: Tensor) -> None:
        """Remember what is derived from `weight`, which the caller promises never to change."""
        self._weights[0] = weight, {}

    def adopt(self, weight: Tensor) -> Tensor:
        """Constant weights, as a private copy that is recognised if the same values come again."""
        if weight is self._weights[0][0] or not weight.is_cpu or weight.element_size() < 4:
            return weight
        own = self._weights[1][0]
        if own is weight:
            return own
        weight = self.kernels.ready(weight)
        known = own is not None and own.dtype == weight.dtype and own.shape == weight.shape
        if own is None or not (known and self.kernels.same(weight.view(torch.int32), own.view(torch.int32))):
            with torch.inference_mode(False):
                own = weight.detach().clone()
            self._weights[1] = own, {}
        return own

    def ends(self, flip: bool) -> tuple[Tensor | None, Tensor | None]:
        """The int32 target and source of each edge, swapped if `flip`. None is the identity."""
        index, ptr = self.index, self.ptr
        if ptr is not None:
            low, high = self.survey()[-1][:2]
            target, source = torch.repeat_interleave(ptr.diff(), output_size=high - low), index
        elif self.tensor.dim() == 2:
            source, target = self._rows = self._rows or self.tensor.unbind()
        else:
            target, source = self.tensor, None
        return (source, target) if flip else (target, source)

    def csr(self, rows: int, flip: bool, skip_loops: bool, with_perm: bool) -> Csr:
        """Edges grouped by target, or by source if `flip`. The caller has checked the bounds."""
        if self._streams:
            self._streams.wait()
        key = rows, flip, skip_loops and self.has_loops, with_perm
        csr = self._csrs.get(key)
        return self._remember(self._csrs, key, self._build(*key)) if csr is None else csr

    def _build(self, rows: int, flip: bool, skip_loops: bool, with_perm: bool) -> Csr:
        surveys = self.survey()
        survey = surveys[0 if flip else -1]
        if self.ptr is not None and not flip and not skip_loops:
            return Csr(rows, survey.high, survey.longest, self.ptr, self.index)
        row, col = self.ends(flip)
        if row is not None:
            return self.kernels.build_csr(row, col, rows, survey, skip_loops, with_perm)
        assert col is not None
        entries, rowptr = col.shape[0], None
        if entries < rows:  # the segments do not cover every source
            rowptr = (torch.arange(rows + 1, dtype=col.dtype, device=col.device) - survey.low).clamp_(
                0, entries
            )
        return Csr(rows, entries, 1, rowptr, col)

    def operands(self, matrix: Matrix, weight: Tensor | None, dtype: torch.dtype) -> Operands:
        if self._streams:
            self._streams.wait()
        memo = self._operands
        if weight is not None:
            memo = next((known for own, known in self._weights if own is weight), {})
        key = matrix[1:], dtype
        operands = memo.get(key)
        return operands or self._remember(memo, key, self._prepare(matrix, weight, dtype))

    def _prepare(self, matrix: Matrix, weight: Tensor | None, dtype: torch.dtype) -> Operands:
        _, rows, cols, flip, skip_loops, fill, _, norm, transposed = matrix
        matrix.check()
        csr = self.csr(cols if transposed else rows, flip != transposed, skip_loops, weight is not None)
        ordered = None
        if weight is not None:
            if (
                self.index is None
                or weight.shape != self.index.shape[-1:]
                or weight.device != self.index.device
            ):
                raise ValueError(f"Expected one weight per edge, got {list(weight.shape)} on {weight.device}")
            ordered = weight = self.kernels.ready(weight.detach().to(dtype))
            if csr.perm is not None:
                ordered = weight.index_select(0, csr.perm)
        if not fill and (not norm or (norm == "mean" and not transposed)):
            return Operands(csr, ordered, None, None, None, norm == "mean")
        if not norm and not matrix.inherit:
            return Operands(csr, ordered, self.tensor.new_full((rows,), fill, dtype=dtype))
        rowptr = csr.rowptr
        if transposed:
            forward = self.operands(matrix.transpose(), weight, dtype)
            if not forward.averages:
                return Operands(csr, ordered, forward.diagonal, forward.col_scale, forward.row_scale)
            rowptr = forward.csr.rowptr
        if norm == "gcn" and ordered is not None:
            degree = self.kernels.spmm(csr, ordered.new_ones(cols, 1), ordered).view(-1)
        elif rowptr is None:
            degree = self.tensor.new_ones(rows, dtype=dtype)
        else:
            degree = rowptr.diff().type(dtype)
        matrix = matrix if self.has_loops or not matrix.inherit else matrix._replace(inherit=False)
        return Operands(csr, ordered, *diagonal_and_scales(matrix, weight, degree, degree.is_cpu))

    def _remember(self, memo: dict[Any, Any], key: Any, value: Any) -> Any:
        if not self._streams and len(memo) >= VARIANTS:  # a captured CUDA graph may point to any of them
            memo.clear()
        if not self._streams or self._streams.built():
            memo[key] = value
        return value
