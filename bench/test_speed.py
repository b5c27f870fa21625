"""Checks each case, then times its contenders in turns."""

import gc

import pytest
import torch
from torch.utils._pytree import tree_leaves

import gnnfast
from gnnfast.measure import race, seconds
from gnnfast.validate import relative_error

from .cases import CASES, WIDE

# Beyond the tolerance for a dtype: several peers add up a hub's many thousands of rows one by one.
SLACK = 10


def pytest_generate_tests(metafunc):
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    cases = CASES + WIDE if metafunc.config.getoption("--wide") else CASES
    pairs = [(case, device) for device in devices for case in cases if device in case.devices]
    ids = [f"{device}: {case.group}: {case.name}" for case, device in pairs]
    metafunc.parametrize("case, device", [(case, torch.device(device)) for case, device in pairs], ids=ids)


@pytest.fixture
def threads(case):
    before = torch.get_num_threads()
    torch.set_num_threads(case.threads or before)
    yield
    torch.set_num_threads(before)
    gnnfast.clear_cache()
    torch.compiler.reset()
    gc.collect(1)


def first_result(call):
    torch.manual_seed(1)  # the same dropout for all
    return tree_leaves(call())


def test_speed(benchmark, case, device, threads):
    torch.manual_seed(0)
    calls = case.contenders(device, **case.options)
    ours = first_result(calls["gnnfast"])
    for name, call in calls.items():
        if name != "gnnfast":
            for mine, theirs in zip(ours, first_result(call), strict=True):
                if name == "DGL":  # its maximum of no neighbours is infinite
                    theirs = theirs.nan_to_num(torch.nan, 0, 0)
                error, tolerance = relative_error(mine, theirs)
                assert error <= SLACK * tolerance, f"gnnfast and {name} disagree"
    del ours
    times = race(calls, device)
    times = {name: time / getattr(calls[name], "share_of_work", 1) for name, time in times.items()}
    benchmark.group = f"{device}: {case.group}"
    benchmark.extra_info.update(case=case.name, seconds=times)
    benchmark.pedantic(seconds, (calls["gnnfast"], device), rounds=1 if times["gnnfast"] > 0.05 else 5)
