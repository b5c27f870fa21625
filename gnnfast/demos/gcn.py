"""`gnnfast gcn`: trains a GCN, then compares the dense model, PyG and gnnfast."""

import importlib.util
from argparse import Namespace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from tqdm import trange

from ..measure import race, table
from ..reference import dense_adjacency
from .citations import generated_cora, planetoid
from .errors import UserError
from .recipes import RECIPES, Recipe

# The dense model's time grows with the cube of the nodes. At PubMed's size a step takes minutes.
DENSE_LIMIT = 5000


def run(options: Namespace) -> None:
    if options.plot and not all(map(importlib.util.find_spec, ("matplotlib", "sklearn"))):
        raise UserError("--plot needs matplotlib and scikit-learn. Install gnnfast with the extra [plot].")
    recipe = RECIPES[options.recipe]
    data = planetoid(options.dataset, options.data) if options.dataset else generated_cora()
    name = options.dataset or "A generated graph of Cora's shape"
    print(f"{name}: {data.num_nodes:,} nodes, {data.num_edges:,} edges, {data.num_features:,} features")
    print(f"The {options.recipe} recipe on {options.device}, with {torch.get_num_threads()} threads")
    data = recipe.prepare(data.to(options.device))
    model, losses, accuracies = train(recipe, data, options.seed)
    print(compare(recipe, data, model))
    nodes = "the held-out test nodes" if recipe.held_out else "all nodes, which it trained on"
    print(f"gnnfast: loss {losses[0]:.3f} -> {losses[-1]:.3f}; accuracy {accuracies[-1]:.2%} on {nodes}")
    if options.plot:
        plot(options.plot, name, losses, accuracies, predict(model, data, data.edge_index), data.y)
        print(f"Wrote {options.plot}")


@torch.no_grad()
def predict(model: Module, data: Data, graph: Tensor) -> Tensor:
    out = model.eval()(data.x, graph)
    model.train()
    return out


def train(recipe: Recipe, data: Data, seed: int) -> tuple[Module, list[float], list[float]]:
    """The trained gnnfast model, and its loss and accuracy at each epoch."""
    torch.manual_seed(seed)
    model = recipe.build("gnnfast", data)
    step, losses, accuracies = recipe.stepper(model, data, data.edge_index), [], []
    for _ in (bar := trange(recipe.epochs, desc="Training", unit="epoch")):
        losses.append(float(step()))
        right = predict(model, data, data.edge_index).argmax(1) == data.y
        accuracies.append(float(right[data.test_mask].float().mean()))
        bar.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return model, losses, accuracies


def compare(recipe: Recipe, data: Data, trained: Module) -> str:
    """A table of each implementation's time per step and output, from the trained weights."""
    ours, steps, differences = predict(trained, data, data.edge_index), {}, {}
    for kind in recipe.models:
        if kind == "dense" and data.num_nodes > DENSE_LIMIT:
            print(f"The dense model is left out above {DENSE_LIMIT:,} nodes.")
            continue
        graph = dense_adjacency(data.edge_index, data.num_nodes) if kind == "dense" else data.edge_index
        model = recipe.build(kind, data)
        model.load_state_dict(trained.state_dict())
        differences[kind] = float((predict(model, data, graph) - ours).abs().max())
        steps[kind] = recipe.stepper(model, data, graph)
        steps[kind]()
    times = race(steps, data.x.device, spell=0.2)
    rows = [["", "ms per step", "gnnfast's speed-up", "largest difference in output"]]
    for kind, time in times.items():
        versus = [f"{time / times['gnnfast']:.1f}x", f"{differences[kind]:.1e}"]
        rows.append([kind, f"{time * 1e3:.2f}", *(["", ""] if kind == "gnnfast" else versus)])
    return table(rows)


def plot(
    path: Path, title: str, losses: list[float], accuracies: list[float], out: Tensor, y: Tensor
) -> None:
    from matplotlib.figure import Figure
    from sklearn.manifold import TSNE

    figure = Figure(figsize=(13, 4), layout="constrained")
    *curves, picture = figure.subplots(1, 3)
    for axes, values, name in zip(curves, (losses, accuracies), ("Loss", "Accuracy"), strict=True):
        axes.plot(range(1, len(values) + 1), values)
        axes.set(title=name, xlabel="Epoch")
    points = TSNE(random_state=0).fit_transform(out.cpu().numpy())
    picture.scatter(*points.T, c=y.cpu(), s=5, cmap="tab10", vmin=0, vmax=9)
    picture.set(title="t-SNE of the outputs, by class", xticks=[], yticks=[])
    figure.suptitle(title)
    try:
        figure.savefig(path, dpi=120)
    except ValueError as error:  # an ending that is no picture format
        raise UserError(f"Could not write {path}: {error}") from error
