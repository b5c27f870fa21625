"""The features of torch and PyG that a project may use around a layer."""

import copy
import io
import pickle
from functools import partial

import pytest
import torch
import torch_geometric.nn as pyg
from torch import func
from torch.nn.utils import parametrize, prune
from torch.utils.checkpoint import checkpoint
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

import gnnfast

from .support import CONVS, LAYERS, assert_agree, assert_close, pair, summed, untidy


def first(out):
    return out[0] if isinstance(out, tuple) else out


@pytest.fixture
def x(device):
    return torch.randn(12, 4, device=device)


@pytest.fixture
def edge_index(device):
    return untidy(device=device)


TRANSFORMS = {
    "grad": lambda f, x: func.grad(lambda x: f(x).square().sum())(x),
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "hessian": lambda f, x: func.hessian(lambda x: f(x).square().sum())(x),
    "vmap": lambda f, x: func.vmap(f)(torch.stack([x, 2 - x])),
    "vectorised jacobian": lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
    "second derivative": lambda f, x: torch.autograd.functional.hvp(lambda x: f(x).pow(3).sum(), x, x)[1],
}


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize(
    "name, transform", [(n, t) for n in LAYERS for t in TRANSFORMS if (n, t) != ("TopK", "vmap")]
)  # the shapes after top-k depend on the values
def test_transforms(device, x, edge_index, name, transform):
    layers = pair(LAYERS[name](), device)
    assert_close(*(TRANSFORMS[transform](lambda x, f=layer: first(f(x, edge_index)), x) for layer in layers))


def test_a_gradient_for_each_sample_with_its_own_graph(device):
    (ours, theirs), xs = pair(pyg.SAGEConv(4, 3), device), torch.randn(3, 12, 4, device=device)
    graphs = torch.stack([untidy(device=device) for _ in xs])
    found = func.vmap(func.grad(lambda x, edges: ours(x, edges).square().sum()))(xs, graphs)
    for k in range(3):
        assert_close(found[k], func.grad(lambda x, k=k: theirs(x, graphs[k]).square().sum())(xs[k]))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_activation_checkpointing(device, x, edge_index, name, reentrant):
    (ours, theirs), x = pair(LAYERS[name](), device), x.requires_grad_()
    checkpoint(lambda x: first(ours(x, edge_index)), x, use_reentrant=reentrant).sum().backward()
    assert_close(x.grad, torch.autograd.grad(first(theirs(x, edge_index)).sum(), x)[0])


@pytest.mark.parametrize("name", LAYERS)
def test_training_after_inference_mode(device, launches, x, edge_index, name):
    ours, theirs = pair(LAYERS[name](), device)
    with torch.inference_mode():
        assert_close(first(ours(x.clone(), edge_index)), first(theirs(x, edge_index)))
    assert launches
    assert_agree(ours, theirs, x, edge_index)


def test_topk_under_autocast(device, x, edge_index):
    with torch.autocast(device.type, torch.bfloat16):
        assert_agree(*pair(pyg.TopKPooling(4), device), x, edge_index)


def saved_and_loaded(layer):
    torch.save(layer, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer)), saved_and_loaded]
)
@pytest.mark.parametrize("name", LAYERS)
def test_copies_stay_on_the_kernels(device, launches, x, edge_index, name, clone):
    ours, theirs = pair(LAYERS[name](), device)
    ours(x, edge_index)
    launches.clear()
    assert_agree(clone(ours), theirs, x, edge_index)
    assert launches


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gcn, self.sage, self.pool = (
            pyg.GCNConv(4, 7, cached=True),
            pyg.SAGEConv(7, 3),
            pyg.TopKPooling(3),
        )

    def forward(self, x, edge_index, batch):
        x = self.sage(self.gcn(x, edge_index).tanh(), edge_index)
        x, _, _, batch, perm, _ = self.pool(x, edge_index, None, batch)
        return gnnfast.nn.global_max_pool(x, batch) + gnnfast.scatter(x, torch.zeros_like(perm))


def test_torchscript(device, x, edge_index):
    (ours, theirs), batch = pair(Classifier(), device), torch.arange(12, device=device) // 5
    expected = ours(x, edge_index, batch)
    for each in torch.jit.script(ours), ours, theirs:
        assert_close(each(x, edge_index, batch), expected)


@pytest.mark.parametrize("name", LAYERS)
def test_a_scripted_layer(device, x, edge_index, name):
    ours, theirs = pair(LAYERS[name](), device)
    assert_agree(torch.jit.script(ours), theirs, x, edge_index)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("record", [torch.jit.trace, lambda *given: torch.export.export(*given).module()])
@pytest.mark.parametrize("name", CONVS)
def test_a_recording_works_on_another_graph(device, x, edge_index, name, record):
    ours, theirs = pair(CONVS[name](), device)
    other = untidy(device=device)
    assert_close(record(ours, (x, edge_index))(2 * x, other), theirs(2 * x, other))


@pytest.mark.parametrize("name", LAYERS)
def test_tensors_with_any_strides(device, edge_index, name):
    layers, wide = pair(LAYERS[name]().double(), device), torch.randn(25, 9, device=device).double()
    views = [
        wide[1::2, 1::2],
        wide[:12, :4].t().contiguous().t(),
        wide.view(-1)[1:49].view(12, 4),
        wide[:12, :1].expand(12, 4),
    ]
    padded = torch.cat([edge_index, edge_index], 1)
    indices = [
        edge_index.t().contiguous().t(),
        padded[:, 1::2][:, :20],
        padded[:, 3:30],
        edge_index[:1].expand(2, -1),
    ]
    for x, edges in zip(views, indices, strict=True):
        assert_agree(*layers, x, edges)


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_operations_on_tensors_with_any_strides(device, edge_index, reduce):
    wide, weight = torch.randn(25, 9, device=device), torch.ones(1, device=device).expand(edge_index.shape[1])
    for x in (
        wide[1::2, 1::2],
        wide.view(-1)[1:49].view(12, 4),
        wide[0].expand(12, 9),
        torch._neg_view(wide[:12]),
    ):
        expected = gnnfast.spmm(gnnfast.Graph(edge_index), x.clone(), reduce)
        assert torch.equal(gnnfast.spmm(gnnfast.Graph(edge_index, weight), x, reduce), expected)


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate"])
@pytest.mark.parametrize("name", ["GCN", "SAGE mean"])
def test_message_passing_hooks(device, x, edge_index, name, step):
    layers = pair(CONVS[name](), device)
    before = layers[0](x, edge_index)
    handles = [
        getattr(each, f"register_{step}_forward_hook")(lambda _, __, out: out.sin()) for each in layers
    ]
    assert_agree(*layers, x, edge_index)
    assert not torch.allclose(layers[0](x, edge_index), before)
    handles[0].remove()
    assert torch.equal(layers[0](x, edge_index), before)


def test_hooks_with_reversed_flow_and_a_pair_of_features(device, x, edge_index):
    layers = pair(pyg.SAGEConv(4, 3, flow="target_to_source", project=True), device)
    for each in layers:
        each.register_message_forward_hook(lambda _, __, out: 2 * out)
    assert_agree(*layers, x, edge_index)


@pytest.mark.parametrize("change", ["hook", "prune", "parametrise"])
@pytest.mark.parametrize("name, part", [("GCN", "lin"), ("SAGE mean", "lin_l"), ("SAGE max", "lin_r")])
def test_a_changed_linear_is_called(device, launches, x, edge_index, name, part, change):
    layers = pair(CONVS[name](), device)
    for linear in (getattr(each, part) for each in layers):
        if change == "hook":
            linear.register_forward_hook(lambda _, __, out: out.sin())
        elif change == "prune":
            prune.l1_unstructured(linear, "weight", 0.5)
        else:
            parametrize.register_parametrization(linear, "weight", torch.nn.Tanh())
    assert_agree(*layers, x, edge_index)
    assert summed(launches)


@pytest.mark.parametrize("cls", ["GCNConv", "SAGEConv"])
def test_a_subclass_with_its_own_message_and_an_edge_mask(device, x, edge_index, cls):
    class Own(getattr(gnnfast.nn, cls)):
        def message(self, x_j):
            return x_j.tanh()

    ours, theirs = Own(4, 3).to(device), getattr(pyg, cls)(4, 3).to(device)
    theirs.load_state_dict(ours.state_dict())
    theirs.register_message_forward_hook(lambda _, inputs, out: inputs[0]["x_j"].tanh())
    mask = torch.rand(edge_index.shape[1], device=device)
    for change in partial(set_masks, mask=mask, edge_index=edge_index), clear_masks:
        change(ours), change(theirs)
        assert_close(ours(x, edge_index), theirs(x, edge_index))


@pytest.mark.parametrize("make", [pyg.GCN, pyg.GraphSAGE])
def test_the_explainer(device, launches, x, edge_index, make):
    models, found = pair(make(4, 7, 2, 3), device), []
    for model in models:
        torch.manual_seed(1)
        config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
        explanation = Explainer(model, GNNExplainer(5), "model", config, "attributes", "object")(
            x, edge_index, index=3
        )
        found.append(torch.cat([explanation.edge_mask, explanation.node_mask.view(-1)]))
    assert_close(*found, tolerance=1e-4)
    assert found[0].any() and set(gnnfast.report(models[0]).values()) == {"kernels"}
    assert set(gnnfast.report(gnnfast.accelerate(models[1])).values()) == {"kernels"}


@pytest.mark.parametrize("name", CONVS)
def test_the_meta_device(name):
    layer = pair(CONVS[name](), "meta")[0]
    assert layer(torch.empty(12, 4, device="meta"), untidy(device="meta")).shape == (12, layer.out_channels)


@pytest.mark.parametrize("name", LAYERS)
def test_a_device_without_kernels(monkeypatch, launches, name):
    monkeypatch.setattr("gnnfast.route.backend", lambda x: None)
    assert_agree(*pair(LAYERS[name]()), torch.randn(12, 4), untidy())
    assert not launches


@pytest.mark.parametrize("name", LAYERS)
def test_another_default_device_and_type(name):
    ours, x, edge_index = pair(LAYERS[name]())[0], torch.randn(3000, 4), untidy(3000, 9000)
    expected = first(ours(x, edge_index.clone()))
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            assert torch.equal(first(ours(x, edge_index)), expected)
    finally:
        torch.set_default_dtype(torch.float32)
