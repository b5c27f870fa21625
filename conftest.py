"""Plain `pytest` runs tests/, and `pytest --benchmark-only` runs bench/."""

from pathlib import Path


def pytest_addoption(parser):
    parser.addoption("--wide", action="store_true", help="with --benchmark-only: run the wide matrix too")
    parser.addoption("--fuzz", type=int, default=400, help="how many differential cases to run against PyG")


def pytest_ignore_collect(collection_path, config):
    unwanted = "tests" if config.getoption("--benchmark-only") else "bench"
    return collection_path.is_relative_to(Path(__file__).parent / unwanted) or None
