"""What `make publish-bench` writes, from made-up results, into a copy of the manual."""

import re
import shutil

import pytest
from publish import END, ROOT, START, publish

PAGES = ["README.md", "docs/performance.md"]
LATENCY = """NVIDIA H100
warm launch: bare cuLaunchKernel 2.10 us, tk_launch +0.33, tk_plan_launch +0.25; target +0.50
a tk_launch unlike its plan's first call: +0.48
"""


def row(name, group="field", **us):
    facts = {"target": 1, "floor_us": 50, "kind": "loops", "origin": "a | b", "against": "peer"}
    return {"name": name, "group": group, "us": us} | facts


ROWS = [
    row("far_ahead", tkc=100, eager=9000, compile=3000),
    row("ahead", tkc=100, eager=150) | {"peer_failures": {"compile": "Unsupported: /some/path"}},
    row("level", tkc=100, eager=99),
    row("behind", tkc=100, eager=200, compile=60),
    row("alone", tkc=100),
    {"name": "broken", "group": "field", "failure": "WrongResult: y"},
    row("softmax", "memory", tkc=52, eager=104) | {"cold_s": 0.087, "cached_s": 0.0012},
    row("scan.f16.3", "widths", tkc=99),
]


def results(rows):
    return {"device": "NVIDIA H100", "torch": "2.11", "copy_bytes_per_us": 3e6, "rows": rows}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "docs").mkdir()
    for page in PAGES:
        shutil.copy(ROOT / page, tmp_path / page)
    return tmp_path


def written(page):
    return " ".join(page.read_text().partition(START)[2].partition(END)[0].split())


def test_the_headline_counts_losses_and_failures(root):
    publish(results(ROWS), None, root)
    for page in PAGES:
        text = written(root / page)
        assert "On 4 jobs" in text and "median speed is 1.25 times" in text
        assert "faster on 2, within 2% on 1 and slower on 1; its worst is 0.60" in text
        assert "Another 1 failed. Another 1 had no peer" in text and "NVIDIA H100" in text
    chart = (root / "docs/performance.svg").read_text()
    assert all(words in chart for words in ["1 slower", "2 faster", "1.25×", "1 over 16×"])


def test_the_tables_hold_every_row_and_no_verdict(root):
    publish(results(ROWS), LATENCY, root)
    text = written(root / "docs/performance.md")
    assert "| behind | 100.0 | compile | 60.0 | 0.60 | 2.00 | a \\| b | | level |" in text
    assert "| softmax | 52.0 | eager | 104.0 | 2.00 | 1.04 | 87 |" in text
    assert "| scan.f16 | 1.98 |" in text and "| +0.33 |" in text and "| alone |" in text
    assert "| ahead | compile | Unsupported | | broken | tkc | WrongResult |" in text
    assert not re.search(r"(?i)target|verdict|missed|\bmet\b", text)


def test_only_the_figures_change_and_only_once(root):
    publish(results(ROWS), LATENCY, root)
    first = {file: file.read_text() for file in root.rglob("*.*")}
    publish(results(ROWS), LATENCY, root)
    assert {file: file.read_text() for file in first} == first
    for page in PAGES:
        before, after = (re.split(f"{START}|{END}", (it / page).read_text()) for it in (ROOT, root))
        assert before[::2] == after[::2]


@pytest.mark.parametrize(
    ("rows", "latency", "cause"),
    [
        (ROWS[4:], None, "no headline"),
        (ROWS, LATENCY[:60], "cut short"),
        (ROWS, LATENCY.replace("H100", "H200"), "not from an NVIDIA H100"),
    ],
)
def test_an_unfit_run_changes_nothing(root, rows, latency, cause):
    with pytest.raises(SystemExit, match=cause):
        publish(results(rows), latency, root)
    assert all((root / page).read_text() == (ROOT / page).read_text() for page in PAGES)
    assert not (root / "docs/performance.svg").exists()
