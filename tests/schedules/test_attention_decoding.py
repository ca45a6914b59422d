"""Attention over a cache from a position, in one launch with its bounds check."""

import pytest
from test_attention import SMALL, Call, check, launches, plan_of, scratch_bytes

__all__ = ["check"]


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ({"B": 1, "S": 512}, "on wgmma"),
        ({"B": 1, "S": 1}, "4 warps in each of a cluster of 4"),
        ({"B": 16, "S": 1}, "shared out to 4 warps"),
    ],
)
def test_is_one_launch(tkc, sizes, words):
    plan = plan_of(tkc, "from_a_position", H=8, T=1024, **sizes)
    (launch,) = launches(plan)
    assert words in launch
    assert "any bounds error" in plan
    assert scratch_bytes(plan) == 0


@pytest.mark.parametrize("check", ["shim90", "gpu"], indirect=True)
@pytest.mark.parametrize("start", [3, 700])
def test_a_cluster_joins_its_parts(check, start):
    check("from_a_position", {"start": start}, H=1, S=1, T=768, D=16)


@pytest.mark.parametrize("check", ["gpu"], indirect=True)
@pytest.mark.parametrize(("queries", "start"), [(1, 1023), (3, 500), (130, 20)])
def test_values(check, queries, start):
    check("from_a_position", {"start": start}, H=1, S=queries, T=1024, D=128)


@pytest.mark.parametrize("device", ["shim", "gpu"])
def test_a_position_past_the_cache_is_reported(request, device):
    call = Call("from_a_position", SMALL | {"H": 1, "S": 1, "T": 768, "D": 16}, {"start": 768})
    process = request.getfixturevalue(device).run(*call.arguments(), "--random", status=None)
    assert process.returncode
    assert "falls outside" in process.stderr


def test_weights_from_a_logsumexp_fuse_too(tkc):
    source = """
    kernel k(q: bf16[512, 64], k: bf16[1024, 64], v: bf16[1024, 64], start: i32)
        -> (o: bf16[512, 64]) {
      let s[i, j] = sum[d](q[i, d] * k[j, d])
      let p[i, j] = exp(s[i, j] - logsumexp[t <= start + i](s[i, t]))
      o[i, d] = sum[j <= start + i](bf16(p[i, j]) * v[j, d])
    }"""
    (launch,) = launches(tkc("-", "--arch=sm_90", "--emit=plan", input=source).stdout)
    assert "fused attention" in launch
