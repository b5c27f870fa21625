"""`gnnfast sessions`: trains the purchase model, in one process or in several under torchrun."""

import gc
import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from scipy.stats import rankdata
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from ..measure import race, table
from .clicks import generated_log, read_log
from .errors import UserError
from .purchase import PYG_LAYERS, PurchaseModel
from .session_graphs import Sessions, build_sessions

GENERATED_SESSIONS = 20_000
# How many batches `--compare` times.
COMPARED_BATCHES = 8


def run(options: Namespace) -> None:
    if options.clicks and not options.buys:
        raise UserError("Give both files, CLICKS and BUYS, or neither to use generated sessions.")
    if options.save and options.save.resolve() in [
        each.resolve() for each in (options.clicks, options.buys) if each
    ]:
        raise UserError(f"--save would overwrite the input file {options.save}.")
    if options.clicks:
        sessions, source = build_sessions(read_log(options.clicks, options.buys)), options.clicks
    else:
        sessions, source = (
            build_sessions(generated_log(options.sample or GENERATED_SESSIONS)),
            "Generated sessions",
        )
    random = np.random.default_rng(options.seed)
    parts = split(sessions, random, options.sample)
    with process_group(options.device) as device:
        leads = _place()[0] == 0
        say = print if leads else lambda _: None
        used = np.concatenate(list(parts.values()))
        buying = sessions.bought[used].sum()
        say(f"{source}: {len(used):,} sessions, {buying:,} buying, {sessions.num_items:,} items")
        torch.manual_seed(options.seed)
        model = PurchaseModel(sessions.num_items).to(device)
        for line in train(model, sessions, parts, random, options):
            say(line)
        lengths = {name: sessions.clicks[part] for name, part in parts.items()}
        say(f"Baseline, session length: AUC {_aucs(sessions, parts, lengths)}")
    if leads and options.save:
        with options.save.open("wb") as file:
            torch.save({name: value.cpu() for name, value in model.state_dict().items()}, file)
        print(f"Wrote {options.save}")
    if leads and options.compare:
        print(compare(model, sessions, batches(parts["train"], options.batch_size)[:COMPARED_BATCHES]))


def train(
    model: Module,
    sessions: Sessions,
    parts: dict[str, np.ndarray],
    random: np.random.Generator,
    options: Namespace,
) -> Iterator[str]:
    """Run the epochs, and yield a line about each."""
    rank = _place()[0]
    torch.manual_seed(options.seed + rank)  # each process drops other units
    # The wrapper must die before the process group is destroyed. As the group's last owner, it would hold
    # the GIL while it joins gloo's threads, which need the GIL to free their tensors.
    trainee = DistributedDataParallel(model) if dist.is_initialized() else model
    optimiser = adam(model)
    for epoch in range(1, options.epochs + 1):
        order = batches(random.permutation(parts["train"]), options.batch_size)
        bar = tqdm(order, desc=f"Epoch {epoch}", unit="batch", leave=False, disable=rank > 0)
        loss = sum(step(trainee, optimiser, sessions, chosen) for chosen in bar) / len(parts["train"])
        scores = {name: predict(model, sessions, part, options.batch_size) for name, part in parts.items()}
        yield f"Epoch {epoch}: loss {sum(_gather(float(loss))):.4f}, AUC {_aucs(sessions, parts, scores)}"


def split(
    sessions: Sessions, random: np.random.Generator, sample: int | None = None
) -> dict[str, np.ndarray]:
    """A shuffled 80/10/10 split of all sessions, or of a sample of them."""
    order = random.permutation(len(sessions.bought))[:sample]
    cuts = [len(order) * 8 // 10, len(order) * 9 // 10]
    parts = dict(zip(("train", "validation", "test"), np.split(order, cuts), strict=True))
    for name, part in parts.items():
        buying = int(sessions.bought[part].sum())
        if buying in (0, len(part)):
            raise UserError(
                f"The {name} split has only one class: {buying} of its {len(part)} sessions buy. "
                "AUC needs both. Use more sessions, and check that the buys belong to these clicks."
            )
    return parts


def batches(chosen: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(chosen, range(size, len(chosen), size))


def adam(model: Module) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), lr=0.005, fused=True)


def step(
    model: Module, optimiser: torch.optim.Optimizer, sessions: Sessions, chosen: np.ndarray
) -> torch.Tensor:
    """Train on this process's share of a batch, and return the share's summed loss."""
    rank, processes = _place()
    data = sessions.batch(chosen[rank::processes]).to(next(model.parameters()).device)
    optimiser.zero_grad()
    loss = F.binary_cross_entropy(model(data), data.y, reduction="sum")
    # The processes' gradients are averaged, so this gives the whole batch's mean even from unequal shares.
    (loss * (processes / len(chosen))).backward()
    optimiser.step()
    return loss.detach()


@torch.no_grad()
def predict(model: Module, sessions: Sessions, chosen: np.ndarray, batch_size: int) -> np.ndarray:
    (rank, processes), device = _place(), next(model.parameters()).device
    model.eval()
    share = batches(np.array_split(chosen, processes)[rank], batch_size)
    scores = torch.cat([model(sessions.batch(each).to(device)) for each in share])
    model.train()
    return np.concatenate(_gather(scores.cpu().numpy()))


def auc(positive: np.ndarray, score: np.ndarray) -> float:
    """The area under the ROC curve, with ties counted half."""
    hits = int(positive.sum())
    return float(rankdata(score)[positive].mean() - (hits + 1) / 2) / (len(positive) - hits)


def _aucs(sessions: Sessions, parts: dict[str, np.ndarray], scores: dict[str, np.ndarray]) -> str:
    return ", ".join(f"{name} {auc(sessions.bought[part], scores[name]):.3f}" for name, part in parts.items())


def compare(trained: PurchaseModel, sessions: Sessions, timed: list[np.ndarray]) -> str:
    """A table of the time per training step with PyG's layers and with ours, from the same weights."""

    def steps(model: Module, optimiser: torch.optim.Optimizer) -> None:
        for chosen in timed:
            step(model, optimiser, sessions, chosen)

    device, calls = next(trained.parameters()).device, {}
    for name, model in (
        ("PyG", PurchaseModel(sessions.num_items, PYG_LAYERS)),
        ("gnnfast", PurchaseModel(sessions.num_items)),
    ):
        model.to(device).load_state_dict(trained.state_dict())
        calls[name] = partial(steps, model, adam(model))
        calls[name]()
    times = race(calls, device, rounds=3)
    rows = [
        [name, f"{time / len(timed) * 1e3:.1f}", f"{times['PyG'] / time:.1f}x"]
        for name, time in times.items()
    ]
    return table([["", "ms per step", "speed-up"], *rows])


@contextmanager
def process_group(device: torch.device) -> Iterator[torch.device]:
    """Join the other processes if torchrun started this one, and yield this process's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    yield device
    gc.collect()  # a reference cycle may still hold a frame of `train`
    dist.destroy_process_group()  # not after an error, whose traceback keeps the model's wrapper alive


def _place() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def _gather(value: object) -> list:
    values = [value] * _place()[1]
    if dist.is_initialized():
        dist.all_gather_object(values, value)
    return values
