"""The purchase model, and `gnnfast sessions` in one process and in two."""

import re
import socket
import textwrap

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from gnnfast.demos import sessions as demo
from gnnfast.demos.cli import main
from gnnfast.demos.clicks import generated_log
from gnnfast.demos.purchase import PYG_LAYERS, PurchaseModel
from gnnfast.demos.session_graphs import build_sessions

from .support import assert_agree, finish, start_python
from .test_clicks import BUYS, CLICKS


def test_outputs_and_gradients_equal_pygs(device, launches):
    sessions = build_sessions(generated_log(200))
    ours, theirs = PurchaseModel(sessions.num_items), PurchaseModel(sessions.num_items, PYG_LAYERS)
    ours.load_state_dict(theirs.state_dict(), strict=True)
    models = [each.to(device).double().eval() for each in (ours, theirs)]
    assert_agree(*models, sessions.batch(np.arange(200)).to(device), tolerance=1e-10)
    assert {"spmm", "extremum"} <= set(launches)


def test_auc_with_ties():
    random = np.random.default_rng(0)
    positive, score = random.random(500) < 0.2, random.integers(9, size=500)
    assert demo.auc(positive, score) == pytest.approx(roc_auc_score(positive, score))


def test_the_command_learns_saves_and_compares(device, capsys, tmp_path):
    options = [
        "--sample",
        "6000",
        "--epochs",
        "3",
        "--batch-size",
        "128",
        "--save",
        str(tmp_path / "model.pt"),
    ]
    main(["sessions", "--device", str(device), "--compare", *options])
    out = capsys.readouterr().out
    assert (
        out.startswith("Generated sessions: 6,000") and "Baseline" in out and re.search(r"PyG +[\d.]+", out)
    )
    assert float(re.search(r"Epoch 3: .* test ([\d.]+)", out)[1]) > 0.6
    state = torch.load(tmp_path / "model.pt")
    PurchaseModel(len(state["embedding.weight"]), PYG_LAYERS).load_state_dict(state, strict=True)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("c b", "only one class"),
        ("c", "both files"),
        ("c x", "x does not exist"),
        ("c b --save b", "would overwrite"),
    ],
)
def test_the_command_names_the_cause(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c").write_text(CLICKS)
    (tmp_path / "b").write_text(BUYS)
    with pytest.raises(SystemExit, match=message):
        main(["sessions", *arguments.split()])
    assert (tmp_path / "b").read_text() == BUYS


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return finish(start_python("-m", "torch.distributed.run", *options, *arguments))


def gradients(wrap):
    """After batches that split unevenly, the last leaving one process with no session at all."""
    sessions, found = build_sessions(generated_log(200)), []
    torch.manual_seed(0)
    model = PurchaseModel(sessions.num_items).eval()
    trainee, optimiser = wrap(model), torch.optim.SGD(model.parameters(), 0.0)
    for chosen in np.arange(101), np.arange(1):
        demo.step(trainee, optimiser, sessions, chosen)
        found.append([each.grad.clone() for each in model.parameters()])
    return found


def test_two_processes_have_the_gradients_of_one(tmp_path):
    torchrun("-m", __name__, tmp_path)
    for rank in 0, 1:
        torch.testing.assert_close(
            torch.load(tmp_path / str(rank)), gradients(lambda model: model), rtol=1e-4, atol=1e-7
        )


def test_the_command_under_torchrun():
    out = torchrun("-m", "gnnfast", "sessions", "--sample=2000", "--epochs=1")
    assert out.count("Epoch 1: loss") == out.count("Baseline") == 1


def test_no_wrapper_outlives_the_process_group(tmp_path):
    """One that does can deadlock when it is freed."""
    (tmp_path / "run.py").write_text(
        textwrap.dedent("""
        import gc
        import torch
        from gnnfast.demos.cli import main

        def destroy(really=torch.distributed.destroy_process_group):
            kinds = [type(each) for each in gc.get_objects()]
            print(f"[{kinds.count(torch.nn.parallel.DistributedDataParallel)} alive]")
            really()

        torch.distributed.destroy_process_group = destroy
        main(["sessions", "--sample=500", "--epochs=1"])
        """)
    )
    assert torchrun(tmp_path / "run.py").count("[0 alive]") == 2


if __name__ == "__main__":
    import sys

    with demo.process_group(torch.device("cpu")):
        torch.save(
            gradients(torch.nn.parallel.DistributedDataParallel),
            f"{sys.argv[1]}/{torch.distributed.get_rank()}",
        )
