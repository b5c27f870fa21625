"""Fixtures that choose the device, and that watch the kernels run."""

import importlib.util
import os

import pytest
import torch

import gnnfast
import gnnfast_kernels
from gnnfast.ops import short
from gnnfast_kernels.cpu import launch, memory

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch):
    """Seed torch, and fill new buffers with NaN, so that an element that no kernel wrote is noticed."""
    torch.manual_seed(0)
    gnnfast.clear_cache()

    def poisoned(rows, width, dtype, like):
        out = memory.empty(rows, width, dtype, like)
        if out.is_floating_point():
            out.view(torch.uint8).numpy().fill(255)
        return out

    monkeypatch.setattr(launch, "empty", poisoned)
    monkeypatch.setattr("gnnfast_kernels.cpu.short.empty", poisoned)


@pytest.fixture(params=[*DEVICES, "cpu-as-if-large"])
def device(request, monkeypatch):
    """Most tests' graphs are small enough for the short cut, so the CPU runs them without it too."""
    if request.param == "cpu-as-if-large":
        monkeypatch.setattr(short, "SHORT_WORK", 0)
    return torch.device(request.param.split("-")[0])


@pytest.fixture(params=[*DEVICES, pytest.param("simulator", marks=pytest.mark.cuda_offline)])
def backend(request, monkeypatch):
    """A device too. For the simulator it is the CPU, whose tensors then go to the CUDA kernels."""
    monkeypatch.setattr(short, "SHORT_WORK", 0)
    if request.param != "cpu":

        def poisoned(rows, width, dtype, like):
            return like.new_full((rows, width), torch.nan if dtype.is_floating_point else -7, dtype=dtype)

        monkeypatch.setattr("gnnfast_kernels.cuda.launch.empty", poisoned)
    if request.param != "simulator":
        return torch.device(request.param)
    from . import simulator

    simulator.install(monkeypatch)
    return torch.device("cpu")


@pytest.fixture
def launches(request, monkeypatch):
    """The names of the kernels that the test has launched, in order."""
    names, on_cuda = [], False
    for fixture in {"device", "backend"} & set(request.fixturenames):
        on_cuda = request.getfixturevalue(fixture).type == "cuda" or gnnfast_kernels.cpu.launch is not launch
    module, function = (gnnfast_kernels.cuda_backend().launch, "start") if on_cuda else (launch, "_load")
    original = getattr(module, function)

    def watched(kernel, *arguments):
        names.append(kernel[0].__name__.removeprefix("build_"))
        return original(kernel, *arguments)

    monkeypatch.setattr(module, function, watched)
    return names


@pytest.fixture
def threads():
    """Sets torch's number of threads for this test only."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def pytest_collection_modifyitems(items):
    missing = pytest.mark.skipif(
        importlib.util.find_spec("numba_cuda") is None and not os.environ.get("CI"),
        reason="needs the extra cu12 or cu13",
    )
    for item in items:
        if item.get_closest_marker("cuda_offline"):
            item.add_marker(missing)
