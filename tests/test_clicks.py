"""From log files to session graphs."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data

from gnnfast.demos.clicks import generated_log, read_log
from gnnfast.demos.errors import UserError
from gnnfast.demos.session_graphs import build_sessions

from .support import DATA, needs_data

CLICKS = """\
9,2014-04-07T10:51:09.277Z,530,S
9,2014-04-07T10:54:09.868Z,510,0
9,2014-04-07T10:54:46.998Z,530,2053060736
9,2014-04-07T10:57:00.306Z,530,0
2,2014-04-07T13:56:37.614Z,520,12
4,2014-04-02T13:17:46.940Z,520,0
4,2014-04-02T13:26:02.515Z,510,S
"""
BUYS = "4,2014-04-02T13:30:00.000Z,510,1046,1\n4,2014-04-02T13:30:00.100Z,520,0,0\n"

SAVED_AS = {
    "clean": lambda text: text,
    "header": lambda text: (
        "Session ID,Timestamp,Item ID," + ("Category\n" if text == CLICKS else "Price,Quantity\n") + text
    ),
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons": lambda text: text.replace(",", ";"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 1),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no last newline": lambda text: text[:-1],
    "quotes": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "interleaved": lambda text: "".join(sorted(text.splitlines(True), key=lambda line: line[19:25])),
    "everything": lambda text: (
        "\ufeff" + SAVED_AS["header"](text).replace(",", ";").replace("\n", "\r\n\r\n")
    ),
}


def load(folder, clicks, buys):
    paths = folder / "clicks [1].dat", folder / "it's buys.dat"
    for path, text in zip(paths, (clicks, buys), strict=True):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return build_sessions(read_log(*paths))


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_of_a_log_gives_the_same_graphs(tmp_path, form):
    sessions = load(tmp_path, SAVED_AS[form](CLICKS), SAVED_AS[form](BUYS))
    assert {name: value.tolist() for name, value in sessions.batch(np.arange(3))} == {
        "x": [[1], [0], [1], [0], [2]],
        "edge_index": [[2, 4, 3, 4], [1, 3, 4, 4]],
        "batch": [0, 1, 1, 2, 2],
        "y": [0, 1, 0],
    }


@pytest.mark.parametrize(
    "clicks, buys, message",
    [
        (BUYS, CLICKS, "swapped"),
        (CLICKS, CLICKS, "not a buys file"),
        ("", BUYS, "empty"),
        ("a,b,c,d\n", BUYS, "no row"),
        (CLICKS + "5,2014-04-02T13", BUYS, "Row 8 .* 2 values"),
        (CLICKS + "5,2014-04-02T13:26:02.515Z,510,0,1,2\n", BUYS, "equally many values"),
        (CLICKS.replace("520,12", "2.1E+11,12"), BUYS, "Row 5 .* item is not a whole number"),
        (CLICKS.replace("2014-04-07T13:56", "07/04/2014 13:56"), BUYS, "Row 5 .* ISO 8601"),
        (CLICKS.replace("9,", "x9,", 1), BUYS, "Row 1 .* session is not a whole number"),
        (CLICKS.encode("utf-16"), BUYS, "UTF-8"),
        (bytes(range(256)), BUYS, "UTF-8|no row"),
    ],
    ids=range(11),
)
def test_a_broken_file_is_explained(tmp_path, clicks, buys, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, clicks, buys)


@pytest.mark.parametrize("bad", ['"S', "S,1,2,3,4,5"])
def test_a_fault_far_into_a_file_loses_no_rows_silently(tmp_path, bad):
    clicks = SAVED_AS["quotes"](CLICKS)
    with pytest.raises(UserError, match=r"Row 70001|Line: 70001"):
        load(tmp_path, clicks * 10_000 + CLICKS.replace("S", bad, 1) + clicks, BUYS)


def test_batches_equal_pygs_collation_of_a_loop_over_sessions():
    log, chosen = generated_log(300), np.random.default_rng(0).permutation(300)[:100]
    graphs = []
    for session in chosen:
        items, node = np.unique(
            np.unique(log.item, return_inverse=True)[1][log.session == session], return_inverse=True
        )
        edge_index = torch.from_numpy(np.stack([node[:-1], node[1:]]))
        graphs.append(
            Data(torch.tensor(items)[:, None], edge_index, y=torch.tensor([float(session in log.buyers)]))
        )
    expected = Batch.from_data_list(graphs)
    for name, value in build_sessions(log).batch(chosen):
        torch.testing.assert_close(value, expected[name], rtol=0, atol=0)


@needs_data
@pytest.mark.parametrize("name, counts", [("head", (14_996, 3700, 241)), ("rebuilt", (65_217, 16_419, 1194))])
def test_the_real_samples(name, counts):
    sessions = build_sessions(
        read_log(*(DATA / "yoochoose" / name / f"yoochoose-{kind}.dat" for kind in ("clicks", "buys")))
    )
    assert (sessions.clicks.sum(), len(sessions.bought), sessions.bought.sum()) == counts
