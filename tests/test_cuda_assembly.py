"""Every specialisation of the CUDA kernels compiles to PTX, and assembles without spilling registers."""

import importlib.metadata
import re
import shutil
import subprocess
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


def ptxas():
    """The one that came with the extra, which is sure to understand its compiler's PTX."""
    for package in importlib.metadata.distributions():
        if package.name.replace("_", "-").startswith("nvidia-cuda-nvcc"):
            for file in package.files:
                if file.stem == "ptxas":
                    return file.locate()
    return shutil.which("ptxas")


# A width for each shape of tile.
@pytest.mark.parametrize(
    "dtype, width",
    [(d, w) for d in DTYPES for w in (1, 2, 4, 33, 34) if d.itemsize < 8 or w in (1, 2, 33)],
    ids=str,
)
def test_assembles_without_spills(dtype, width, monkeypatch, tmp_path):
    from numba import cuda

    from gnnfast_kernels.cuda import launch

    monkeypatch.setattr(
        cuda.dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=(8, 0))
    )
    assembler, source = ptxas(), tmp_path / "kernel.ptx"
    for kernel in specialisations(dtype, width):
        ptx = launch.lower(kernel, (8, 0))
        assert not re.search(r"\b(atom|red)\.\S*f\d", ptx), kernel
        if width % 2 == 0:
            assert re.search(rf"ld\.[a-z.]*v{width & -width}\.[bfu]{8 * dtype.itemsize}", ptx), (
                f"{kernel}: no vector load"
            )
        source.write_text(ptx)
        commands = [
            [assembler, "-v", f"-arch={arch}", "-o", tmp_path / arch, source] for arch in ("sm_80", "sm_90")
        ]
        for process in [subprocess.Popen(each, stderr=subprocess.PIPE, text=True) for each in commands]:
            log = process.communicate()[1]
            assert process.returncode == 0, log
            assert set(re.findall(r"(\d+) bytes (?:spill|stack)", log)) == {"0"}, (kernel, log)
