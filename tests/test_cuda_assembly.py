"""Every specialisation of the CUDA kernels compiles to PTX, and assembles without spilling registers."""

import re
from itertools import product
from types import SimpleNamespace

import pytest
import torch

from gnnfast_kernels.extremum import COLUMN, NOTHING, SHARE, build_extremum
from gnnfast_kernels.sddmm import build_sddmm
from gnnfast_kernels.spmm import build_spmm

from .support import DTYPES

pytestmark = pytest.mark.cuda_offline
FLAG = False, True


def specialisations(dtype, width):
    from gnnfast_kernels.cuda import launch
    from gnnfast_kernels.cuda.structure import build_compress
    from gnnfast_kernels.cuda.survey import build_compare, build_copy
    from gnnfast_kernels.cuda.topk import build_rank

    start = dtype, launch.tile_shape(width, dtype, 1, 0), launch
    for ragged, gathers, weighted, scaled, fused, masked in product(FLAG, repeat=6):
        # Only edge lists and sparse matrices have weights or a diagonal, and a maximum has no scaling.
        if (
            (gathers or not (weighted or scaled or masked))
            and not (masked and scaled)
            and (ragged or gathers)
        ):
            yield build_spmm, *start, ragged, ragged, gathers, weighted, scaled, fused, masked
    for gathers, weighted, largest, mark in product(FLAG, FLAG, FLAG, (NOTHING, SHARE, COLUMN)):
        if (gathers or not weighted) and (mark != COLUMN or (largest and not weighted)):
            yield build_extremum, *start, True, gathers, weighted, largest, mark
    yield build_sddmm, *start
    if width == 1 and dtype.itemsize > 2:
        yield build_rank, dtype, launch
    if width == 1 and dtype == torch.float32:
        yield build_compress, dtype, launch
        yield from product((build_copy, build_compare), (torch.int32, torch.int64))


# A width for each shape of tile.
@pytest.mark.parametrize(
    "dtype, width",
    [(d, w) for d in DTYPES for w in (1, 2, 4, 33, 34) if d.itemsize < 8 or w in (1, 2, 33)],
    ids=str,
)
def test_assembles_without_spills(dtype, width, monkeypatch):
    from numba import cuda

    from gnnfast_kernels.cuda import driver, launch

    monkeypatch.setattr(
        cuda.dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=(8, 0))
    )
    for kernel in specialisations(dtype, width):
        ptx = launch.lower(kernel, (8, 0))
        assert not re.search(r"\b(atom|red)\.\S*f\d", ptx), kernel
        if width % 2 == 0:
            assert re.search(rf"ld\.[a-z.]*v{width & -width}\.[bfu]{8 * dtype.itemsize}", ptx), (
                f"{kernel}: no vector load"
            )
        for capability in (8, 0), (9, 0):
            code, log = driver.assemble(ptx, capability)
            assert code.startswith(b"\x7fELF"), kernel
            assert set(re.findall(r"(\d+) bytes (?:spill|stack)", log)) == {"0"}, (kernel, log)
