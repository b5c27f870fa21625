"""The wheel holds the two packages and nothing else, and works away from the checkout."""

import shutil
import zipfile

from .support import ROOT, finish, start_python


def test_the_wheel(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    finish(start_python("-c", "from setuptools.build_meta import build_wheel; build_wheel('..')", cwd=source))
    (wheel,) = tmp_path.glob("gnnfast-*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert {each.name for each in site.iterdir() if each.suffix != ".dist-info"} == {
        "gnnfast",
        "gnnfast_kernels",
    }
    assert len(list(site.rglob("*.py"))) == sum(
        len(list((ROOT / each).rglob("*.py"))) for each in ("gnnfast", "kernels")
    )
    code = """
import torch, gnnfast, gnnfast_kernels
print(gnnfast.__file__, gnnfast_kernels.__file__, gnnfast.scatter(torch.ones(2), torch.tensor([0, 0])))
"""
    out = finish(start_python("-c", code, cwd=tmp_path, PYTHONPATH=site))
    assert out.count(str(site)) == 2 and "tensor([2.])" in out
