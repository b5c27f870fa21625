"""TopKPooling against PyG."""

import pytest
import torch
import torch_geometric.nn as pyg

import gnnfast

from .support import assert_agree, pair, untidy

OPTIONS = [
    {}, {"ratio": 0.8}, {"ratio": 1}, {"ratio": 3}, {"ratio": 100}, {"min_score": 0.1}, {"min_score": 0.99},
    {"multiplier": 2.5}, {"nonlinearity": "sigmoid"}, {"nonlinearity": torch.sin},
]  # fmt: skip
BATCHES = {
    "none": None,
    "sorted": [0] * 7 + [1] + [2] * 4,
    "unsorted, with gaps": [5, 0, 2, 2, 5, 0, 0, 5, 2, 2, 2, 0],
}


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("options", OPTIONS)
def test_options(device, launches, options, batch):
    edge_index, batch = untidy(device=device), BATCHES[batch] and torch.tensor(BATCHES[batch], device=device)
    x, edge_attr = torch.randn(12, 7, device=device), torch.randn(edge_index.shape[1], 2, device=device)
    layers = pair(pyg.TopKPooling(7, **options).double(), device)
    assert_agree(*layers, x.double(), edge_index, edge_attr, batch)
    assert {"topk", "rank", "extremum"} & set(launches)


@pytest.mark.parametrize("shape", [(12, 3), (12,)])
def test_separate_attention_features(device, shape):
    layers = pair(pyg.TopKPooling(shape[-1] if len(shape) == 2 else 1).double(), device)
    x, attn = torch.randn(12, 7, device=device).double(), torch.randn(shape, device=device).double()
    ours, theirs = (lambda x, attn, layer=layer: layer(x, untidy_edges, attn=attn) for layer in layers)
    untidy_edges = untidy(device=device)
    assert_agree(ours, theirs, x, attn)


def test_many_graphs_on_all_threads(device):
    batch = torch.randint(900, (9000,), device=device).sort().values
    x = torch.randn(9000, 33, device=device).double()
    assert_agree(
        *pair(pyg.TopKPooling(33, 0.8).double(), device), x, untidy(9000, 60_000, device=device), None, batch
    )


@pytest.mark.parametrize("dtype, kept", [(torch.float32, 16), (torch.float64, 15)])
def test_the_count_is_rounded_in_the_scores_type(device, dtype, kept):
    x, edge_index = torch.randn(25, 4).to(device, dtype), untidy(device=device)
    assert [len(layer(x, edge_index)[0]) for layer in pair(pyg.TopKPooling(4, 0.6).to(dtype), device)] == [
        kept
    ] * 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("ratio", [0.1, 0.3, 0.6, 0.7, 0.8, 0.999])
def test_counts_for_every_size(device, ratio, dtype):
    sizes = torch.arange(1, 250, device=device)
    batch = torch.repeat_interleave(sizes)
    x, layer = (
        torch.randn(len(batch), 1).to(device, dtype),
        gnnfast.nn.TopKPooling(1, ratio).to(device, dtype),
    )
    kept = layer(x, untidy(device=device), batch=batch)[3].bincount()
    assert torch.equal(kept, (ratio * sizes.to(dtype)).ceil().long())


def test_the_ratio_of_select_is_the_live_one(device):
    layer = gnnfast.nn.TopKPooling(4, 0.5).to(device)
    layer.select.ratio = 2
    assert len(layer(torch.randn(12, 4, device=device), untidy(device=device))[0]) == 2


def test_nan_ranks_first(device):
    x = torch.randn(12, 4, device=device)
    x[7, 1] = torch.nan
    for layer in pair(pyg.TopKPooling(4), device):
        assert layer(x, untidy(device=device))[4][0] == 7


def test_ties_go_to_the_lower_index_whatever_the_other_graphs(device):
    layer = gnnfast.nn.TopKPooling(33).to(device)
    for others in 0, 7, 500:
        x = torch.cat([torch.randn(1, 33).expand(40, -1), torch.randn(others, 33)]).to(device)
        batch = (torch.arange(len(x), device=device) >= 40).long()
        assert layer(x, untidy(device=device), batch=batch)[4][:20].tolist() == list(range(20))


def test_the_results_may_be_changed_before_the_next_layer(device):
    (pool, _), (conv, reference) = pair(pyg.TopKPooling(4, 0.8), device), pair(pyg.GCNConv(4, 3), device)
    x, edge_index, _, batch, _, _ = pool(torch.randn(12, 4, device=device), untidy(device=device))
    edge_index.data[0], batch.data[:] = 1, 2
    assert_agree(conv, reference, x, edge_index)
    assert_agree(gnnfast.nn.global_max_pool, pyg.global_max_pool, x, batch)
