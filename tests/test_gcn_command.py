"""The dense oracle, its sparse twin, and `gnnfast gcn`."""

import re
import shutil
from functools import partial

import pytest
import torch
from torch_geometric.datasets import Planetoid

from gnnfast.demos import gcn
from gnnfast.demos.citations import generated_cora, planetoid
from gnnfast.demos.cli import main
from gnnfast.demos.recipes import RECIPES
from gnnfast.nn import SparseGCN
from gnnfast.reference import DenseGCN, DenseGCNLayer, dense_adjacency

from .support import DATA, assert_close, assert_same_results, needs_data, results, untidy


def test_the_dense_layer_on_a_worked_example():
    layer = DenseGCNLayer(1, 1)
    layer.load_state_dict({"linear.weight": torch.ones(1, 1), "linear.bias": torch.ones(1)})
    # The one edge 0 -> 1 gives A + I = [[1, 0], [1, 1]], whose column sums are 2 and 1.
    out = layer(torch.tensor([[1.0], [2.0]]), dense_adjacency(torch.tensor([[0], [1]]), 2))
    assert out.view(-1).tolist() == pytest.approx([2 / 2, 2 / 2**0.5 + 3])


def test_the_twin_has_the_oracles_outputs_and_gradients(device, launches):
    dense, twin = (cls(7, 16, 3).to(device).double() for cls in (DenseGCN, SparseGCN))
    twin.load_state_dict(dense.state_dict(), strict=True)
    x, edge_index = torch.randn(12, 7, device=device).double(), untidy(device=device)
    expected = results(dense, x, dense_adjacency(edge_index, 12, x.dtype))
    del expected["gradient of input 1"]
    assert_same_results(results(twin, x, edge_index), expected)
    assert "spmm" in launches


@pytest.mark.parametrize("name", RECIPES)
def test_the_three_models_have_one_loss_curve(device, launches, name):
    recipe, curves = RECIPES[name], []
    data = recipe.prepare(generated_cora().subgraph(torch.arange(900, 1300)).to(device))
    data.x = data.x.double()
    state = recipe.build("dense", data).state_dict()
    for kind in recipe.models:
        model = recipe.build(kind, data).double()
        model.load_state_dict(state)
        graph = dense_adjacency(data.edge_index, 400, torch.float64) if kind == "dense" else data.edge_index
        step = recipe.stepper(model, data, graph)
        torch.manual_seed(0)
        curves.append(torch.stack([step() for _ in range(30)]))
    assert curves[0][-1] < curves[0][0] - 0.1 and "spmm" in launches
    for curve in curves[1:]:
        assert_close(curve, curves[0], tolerance=1e-8)


@needs_data
def test_accuracy_on_cora(device):
    def accuracies(name, seeds):
        data = RECIPES[name].prepare(planetoid("Cora", DATA).to(device))
        return torch.tensor([gcn.train(RECIPES[name], data, seed)[2][-1] for seed in range(seeds)])

    assert (accuracies("published", 11) >= 0.955).sum() >= 6
    assert accuracies("standard", 3).mean() >= 0.81


def test_the_command_without_arguments_and_with_a_plot(device, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(gcn, "race", partial(gcn.race, rounds=1))
    main(["gcn", "--device", str(device), "--plot", str(tmp_path / "gcn.png")])
    out = capsys.readouterr().out
    assert "generated" in out and float(re.search(r"accuracy ([\d.]+)%", out)[1]) > 80
    for kind in "dense", "PyG":
        assert float(re.search(rf"^{kind} .*x +(\S+)$", out, re.MULTILINE)[1]) < 1e-4
    assert (tmp_path / "gcn.png").read_bytes().startswith(b"\x89PNG")


def test_a_failed_download_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(Planetoid, "url", f"file://{tmp_path}/nowhere")
    with pytest.raises(
        SystemExit, match=r"Could not download CiteSeer.*ind\.citeseer\.\*.*leave out --dataset"
    ):
        main(["gcn", "--dataset", "CiteSeer", "--data", str(tmp_path)])


@needs_data
def test_a_download_is_kept_and_damage_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    shutil.copytree(DATA / "Planetoid" / "Cora" / "raw", tmp_path / "server")
    monkeypatch.setattr(Planetoid, "url", f"file://{tmp_path}/server")
    assert planetoid("Cora", tmp_path / "data").num_edges == 10_556
    monkeypatch.setattr(Planetoid, "url", f"file://{tmp_path}/nowhere")
    assert planetoid("Cora", tmp_path / "data").num_edges == 10_556
    file = tmp_path / "data" / "Planetoid" / "Cora" / "raw" / "ind.cora.allx"
    file.unlink()
    file.write_text("<html>")
    with pytest.raises(SystemExit, match="damaged"):
        main(["gcn", "--dataset", "Cora", "--data", str(tmp_path / "data")])


@pytest.mark.parametrize(
    "option, value", [("--device", "toaster"), ("--seed", "-1"), ("--plot", "no/such/x.png")]
)
def test_a_bad_option_is_named(capsys, option, value):
    with pytest.raises(SystemExit):
        main(["gcn", option, value])
    assert value in capsys.readouterr().err
