"""The `gnnfast` command."""

import importlib
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from pathlib import Path

import torch

from .citations import DATASETS
from .errors import UserError
from .recipes import RECIPES


def device(text: str) -> torch.device:
    try:
        torch.zeros(1, device=text).item()
    except Exception as error:  # torch's back ends raise several kinds
        raise ArgumentTypeError(f"cannot use {text!r}: {str(error).splitlines()[0]}") from error
    return torch.device(text)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number of 1 or more, got {text!r}")
    return int(text)


def seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise ArgumentTypeError(f"expected a whole number from 0 to {2**32 - 1}, got {text!r}")
    return int(text)


def output(text: str) -> Path:
    path = Path(text)
    if (
        path.is_dir()
        or not path.parent.is_dir()
        or not os.access(path if path.exists() else path.parent, os.W_OK)
    ):
        raise ArgumentTypeError(f"cannot write the file {text}")
    return path


def parser() -> ArgumentParser:
    top = ArgumentParser("gnnfast", description="Fast sparse kernels for PyTorch Geometric.")
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, description: str) -> ArgumentParser:
        each = commands.add_parser(name, help=description, description=description)
        each.add_argument("--device", type=device, default="cpu", help="cpu (the default), cuda, cuda:1, ...")
        each.add_argument("--seed", type=seed, default=0, help="for the random numbers (default: 0)")
        return each

    add = command("gcn", "Train a GCN, and compare the dense model, PyG and gnnfast.").add_argument
    add(
        "--dataset",
        choices=DATASETS,
        help="downloaded if absent (default: a generated graph of Cora's shape)",
    )
    folder = os.environ.get("GNNFAST_DATA") or None
    add(
        "--data",
        type=Path,
        default=folder,
        metavar="FOLDER",
        help="holds Planetoid/ (default: $GNNFAST_DATA)",
    )
    add(
        "--recipe",
        choices=list(RECIPES),
        default="published",
        help="published (the default) trains and scores on all nodes; standard uses the held-out split",
    )
    add(
        "--plot",
        type=output,
        nargs="?",
        const="gcn.png",
        metavar="FILE",
        help="draw the curves and t-SNE (gcn.png)",
    )

    add = command("sessions", "Predict which click sessions end in a purchase.").add_argument
    add(
        "clicks",
        type=Path,
        nargs="?",
        metavar="CLICKS",
        help="session, time, item, category (default: generated)",
    )
    add("buys", type=Path, nargs="?", metavar="BUYS", help="session, time, item, price, quantity")
    add("--sample", type=positive, metavar="N", help="use N sessions, chosen at random (default: all)")
    add("--epochs", type=positive, default=5, metavar="N", help="default: 5")
    add("--batch-size", type=positive, default=512, metavar="N", help="over all processes (default: 512)")
    add("--save", type=output, metavar="FILE", help="write the model's state_dict")
    add("--compare", action="store_true", help="also time PyG's layers on the same batches")

    command("check", "Validate every kernel and layer against PyG and the dense oracle.")
    return top


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser().parse_args(arguments)
    try:
        importlib.import_module(f".{options.command}", __package__).run(options)
    except (UserError, OSError) as error:
        sys.exit(f"gnnfast {options.command}: {error}")
