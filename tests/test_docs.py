"""The examples in the README, the docs and the docstrings run, and the links between pages hold."""

import doctest
import importlib
import pkgutil
import re

import pytest

import gnnfast

from .support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [each for each in PAGES if EXAMPLE.search(each.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples_run_on_the_kernels(page, launches):
    exec("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), {"__name__": __name__})
    assert "spmm" in launches


def test_docstrings():
    names = [
        each.name
        for each in pkgutil.walk_packages(gnnfast.__path__, "gnnfast.")
        if "__main__" not in each.name
    ]
    outcomes = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(each.failed for each in outcomes) == 0 and sum(each.attempted for each in outcomes) > 10


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_the_reference_covers_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in gnnfast.__all__ + gnnfast.nn.__all__ if name not in text] == []
