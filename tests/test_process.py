"""gnnfast as a guest in a process: threads, workers, the compile cache and other processors."""

import multiprocessing
import platform
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import gnnfast
from gnnfast_kernels.cpu import launch

from .support import LAYERS, finish, pair, results, run_code, start_python, untidy

FIRST_CALL = """
import torch, gnnfast
out = gnnfast.spmm(gnnfast.Graph(torch.tensor([[0, 1], [1, 1]])), torch.tensor([1.0, 2.0]))
assert out.tolist() == [0, 3]
"""


def sparse_results():
    torch.manual_seed(0)
    edge_index, x = untidy(3000, 40_000, 7000), torch.randn(3000, 33)
    weight, batch = torch.rand(edge_index.shape[1]), torch.randint(50, (3000,))
    found = [results(lambda x, weight: gnnfast.spmm(gnnfast.Graph(edge_index, weight), x), x, weight)]
    for reduce in "mean", "max":
        found.append(results(gnnfast.spmm, gnnfast.Graph(edge_index), x, reduce))
        found.append(results(gnnfast.scatter, x, batch, 0, None, reduce))
        found.append(results(gnnfast.scatter, x.repeat(4, 3), batch.repeat(4), 0, None, reduce))
    return [*found, gnnfast.nn.TopKPooling(33)(x, edge_index, None, batch)[1:5]]


def test_results_are_bit_identical_for_any_number_of_threads(threads):
    expected = sparse_results()
    for count in 1, 2, 3, 7:
        threads(count)
        torch.testing.assert_close(sparse_results(), expected, rtol=0, atol=0)
        assert torch.get_num_threads() == count


def test_torchs_thread_count_is_obeyed(threads, monkeypatch):
    asked, parallel_for = [], launch._parallel_for
    monkeypatch.setattr(
        launch, "_parallel_for", lambda *given: asked.append(given[1]) or parallel_for(*given)
    )
    for count, most in (1, 0), (3, 3):
        threads(count)
        sparse_results()
        assert max(asked, default=0) == most


@pytest.mark.parametrize("name", LAYERS)
def test_concurrent_python_threads(name):
    layer, x = pair(LAYERS[name]())[0], torch.randn(9000, 4)
    graphs = [untidy(9000, 30_000) for _ in range(3)]
    expected = [results(layer, x, each.clone()) for each in graphs]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda k: results(layer, x, graphs[k % 3]), range(24)))
    torch.testing.assert_close(found, expected * 8, rtol=1e-4, atol=1e-4)


class Smoothed(torch.utils.data.Dataset):
    def __init__(self):
        self.graph, self.x = gnnfast.Graph(untidy(3000, 40_000)), torch.randn(3000, 64)

    def __len__(self):
        return 4

    def __getitem__(self, k):
        return gnnfast.spmm(self.graph, self.x + k)


@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_data_loader_workers(method):
    data = Smoothed()
    expected = torch.stack([data[k] for k in range(4)])
    loader = torch.utils.data.DataLoader(
        data, None, num_workers=2, multiprocessing_context=method, timeout=300
    )
    assert torch.equal(torch.stack(list(loader)), expected)


def test_importing_compiles_nothing_and_changes_nothing(tmp_path):
    code = """
        import random, numpy, torch, torch_geometric
        torch.set_num_threads(1)
        def state():
            seeds = random.getstate(), repr(numpy.random.get_state()), torch.get_rng_state().tolist()
            return seeds, torch.get_num_threads()
        before = state()
        import gnnfast, gnnfast_kernels.cpu.compiler as compiler
        print(len(compiler._engines), gnnfast.nn.GCNConv.__name__, state() == before)
        gnnfast.scatter(torch.ones(90_000, 7), torch.arange(90_000) % 5)
        print(state() == before)
    """
    assert run_code(code, NUMBA_CACHE_DIR=tmp_path).split() == ["0", "GCNConv", "True", "True"]


def test_processes_share_a_cold_cache_and_survive_its_damage(tmp_path):
    for process in [start_python("-c", FIRST_CALL, NUMBA_CACHE_DIR=tmp_path) for _ in range(3)]:
        finish(process)
    files = {path: path.read_bytes() for path in tmp_path.glob("gnnfast/*/*")}
    assert files and not any(path.suffix for path in files)
    no_compiler = "import gnnfast_kernels.cpu.compiler as compiler; compiler.lower = None"
    run_code(no_compiler + FIRST_CALL, NUMBA_CACHE_DIR=tmp_path)
    for path, code in files.items():
        path.write_bytes(code[:-100])
    run_code(FIRST_CALL, NUMBA_CACHE_DIR=tmp_path)
    assert all(path.read_bytes() != code[:-100] for path, code in files.items())


def test_no_writable_cache(tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder below a file
    run_code(FIRST_CALL, NUMBA_CACHE_DIR="", XDG_CACHE_HOME="", HOME=tmp_path / "file")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize(
    "name, features, bits",
    [
        ("generic", "", 128),
        ("haswell", "+avx,+avx2,+fma,+f16c", 256),
        ("skylake-avx512", "+avx,+avx2,+fma,+f16c,+avx512f", 512),
    ],
)
def test_other_processors(name, features, bits):
    if bits > launch.VECTOR_BYTES * 8 or (
        bits > 128 and platform.machine().lower() not in ("x86_64", "amd64")
    ):
        pytest.skip("this processor cannot run that code")
    if bits == launch.VECTOR_BYTES * 8 > 128:
        pytest.skip("the rest of the suite runs with these vectors")
    code = f"""
        import sys, pytest
        from gnnfast_kernels.cpu import launch
        assert launch.VECTOR_BYTES * 8 == {bits}
        files = ["tests/test_kernels.py", "tests/test_dense.py", "tests/test_short.py"]
        sys.exit(pytest.main(["-q", "-k", "not simulator and not cuda", *files]))
    """
    assert " passed" in run_code(code, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)


def test_a_cuda_user_without_the_extra_is_told_once():
    code = """
        import sys, warnings, gnnfast_kernels
        sys.modules["numba_cuda"] = None
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            print(gnnfast_kernels.cuda_backend(), gnnfast_kernels.cuda_backend(), len(seen), seen[0].message)
    """
    out = run_code(code)
    assert out.startswith("None None 1 ") and "the extra [cu1" in out
