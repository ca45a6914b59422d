"""The exact words of errors and warnings: NAME.txt is what `tkc check NAME.tk` prints."""

from pathlib import Path

import pytest
from harness import Tkc, expect_golden

FOLDER = Path(__file__).parent / "diagnostics"
SOURCES = sorted(FOLDER.glob("*.tk"))


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_words(source):
    checked = Tkc(FOLDER)("check", source.name, status=None)
    expect_golden(source.with_suffix(".txt"), checked.stderr)
    assert checked.returncode == (": error: " in checked.stderr)


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_a_file_saved_on_windows_gets_the_same_words(tkc, source):
    windows = b"\xef\xbb\xbf" + source.read_bytes().replace(b"\n", b"\r\n")
    (tkc.folder / source.name).write_bytes(windows)
    assert tkc("check", source.name, status=None).stderr == source.with_suffix(".txt").read_text()
