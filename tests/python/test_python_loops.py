"""Loops in CUDA graphs."""

import pytest
import tkc
import torch
from harness import ROOT
from torch.testing import assert_close

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
loops = tkc.load(ROOT / "tests/schedules/loops.tk")


def captured(call):
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()
    return graph, result


@pytest.mark.parametrize("count", [4, 6])
def test_a_graph_reads_its_bound_from_data_at_each_replay(count):
    start = torch.randn(400, 500)
    u, steps = start.cuda(), torch.zeros((), dtype=torch.int32, device="cuda")
    graph, _ = captured(lambda: loops.diffuse(u, steps))
    u.copy_(start)
    steps.fill_(count - 3)
    graph.replay()
    loops.heat(start, steps=count)
    assert_close(u.cpu(), start)


def test_a_graph_holds_repeated_launches():
    start = torch.randn(400, 500)
    u = start.cuda()
    graph, _ = captured(lambda: loops.heat(u, steps=11))
    u.copy_(start)
    graph.replay()
    loops.heat(start, steps=11)
    assert_close(u.cpu(), start)


def test_a_scan_in_segments_gives_equal_bits_at_each_replay():
    x = torch.randn(2, 1_000_000, device="cuda")
    graph, y = captured(lambda: loops.biquad(x))
    graph.replay()
    first = y.clone()
    graph.replay()
    assert torch.equal(y, first)
    assert_close(y.cpu(), loops.biquad(x.cpu()), rtol=1e-4, atol=1e-4)
