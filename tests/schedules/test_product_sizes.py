"""A product whose rows are counted at run time: how its launches share out the counts."""

import re

import pytest
from test_products import emit, launches

LINEAR = """kernel k(x: bf16[M, K], w: bf16[N, K]) -> (y: bf16[M, N]) {
  y[m, n] = sum[k](x[m, k] * w[n, k])
}"""
WIDTHS = {"N": 4096, "K": 4096}


@pytest.mark.parametrize("most", [512, 1024, 4096])
def test_each_count_of_rows_has_one_launch(tkc, most):
    found = launches(emit(tkc, "plan", LINEAR, WIDTHS | {"M": f"1..{most}"}))
    ranges = re.findall(r"(\d+)\.\.(\d+)", " ".join(found))
    counts = [count for low, high in ranges for count in range(int(low), int(high) + 1)]
    assert 2 <= len(found) <= 6
    assert sorted(counts) == list(range(1, most + 1))


def test_a_brief_product_is_compiled_once(tkc):
    assert len(launches(emit(tkc, "plan", LINEAR, {"M": "1..1024", "N": 1024, "K": 128}))) == 1
