"""Ends a benchmark run with the table of ratios."""

import pytest
import torch

from . import peers
from .summary import summary

RECORDS = []


@pytest.fixture(autouse=True)
def record(benchmark):
    yield
    if benchmark.extra_info:
        RECORDS.append((benchmark.group, benchmark.extra_info))


def setting():
    gpu = {"GPU": torch.cuda.get_device_name()} if torch.cuda.is_available() else {}
    return {**peers.versions(), "threads": torch.get_num_threads(), **gpu}


def pytest_benchmark_update_machine_info(machine_info):
    machine_info["setting"] = setting()


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    if RECORDS:
        terminalreporter.section("times faster than each peer")
        terminalreporter.write_line(", ".join(f"{name} {value}" for name, value in setting().items()))
        terminalreporter.write_line(summary(RECORDS))
