"""Finds the two packages, which live under different roots. The rest is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=find_packages(include=["gnnfast", "gnnfast.*"]) + find_packages("kernels"),
    package_dir={"gnnfast": "gnnfast", "gnnfast_kernels": "kernels/gnnfast_kernels"},
    package_data={"gnnfast": ["py.typed"], "gnnfast_kernels": ["py.typed"]},
)
