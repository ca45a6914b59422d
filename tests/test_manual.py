"""Runs the examples of the README and docs/, a page at a time. See docs/testing.md."""

import os
import re
import sys
from pathlib import Path

import pytest
from harness import ROOT, TKC, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"(?ms)^```(\w*) ?([^\n]*)\n(.*?)^```$")
SHOWN_ONLY = ("", "text", "cuda")


class Reader:
    """Someone who follows a page from its top, in a folder that has the samples."""

    def __init__(self, tkc, has_gpu):
        self.tkc, self.has_gpu, self.script = tkc, has_gpu, ""
        (tkc.folder / "samples").symlink_to(ROOT / "samples")
        path = [str(TKC.parent), str(Path(sys.executable).parent), os.environ["PATH"]]
        self.env = {**tkc.env, "PATH": ":".join(path), "PYTHONPATH": str(TKC.parent / "python")}

    def run(self, *command, **options):
        return run(*command, cwd=self.tkc.folder, env=self.env, **options)

    def tk(self, file, text):
        assert self.tkc("check", "-", input=text).stderr == ""
        if file:
            (self.tkc.folder / file).write_text(text)

    def sh(self, needs, text):
        assert needs in ("", "gpu", "setup")
        if needs == "setup":
            rules = run("make", "--print-data-base", "--question", "clean", cwd=ROOT, status=None)
            for target in re.findall(r"\bmake ([a-z][a-z-]*)", text):
                assert f"\n{target}:" in rules.stdout
        elif self.has_gpu or not needs:
            self.run("bash", "-e", "-o", "pipefail", "-c", text)

    def c(self, _, text):
        includes = [f"-I{ROOT}/compiler/api", f"-I{ROOT}/runtime/base", "-include", "tkc.h"]
        strictly = ["-std=c11", "-Wall", "-Wextra", "-Werror"]
        self.run("cc", "-fsyntax-only", *strictly, *includes, "-xc", "-", input=text)

    def python(self, _, text):
        self.script += text

    def follow(self, page):
        for language, detail, text in FENCED.findall(page.read_text()):
            if language not in SHOWN_ONLY:
                getattr(self, language)(detail, text)
        if self.script:
            self.run(sys.executable, "-c", self.script)


def pages_with(pattern):
    pages = [page for page in PAGES if re.search(pattern, page.read_text())]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pages_with(r"```(tk|sh|c\n|python)")
def test_examples(tkc, page):
    Reader(tkc, has_gpu=False).follow(page)


@pages_with("```sh gpu")
def test_examples_that_need_a_gpu(gpu, tkc, page):
    Reader(tkc, has_gpu=True).follow(page)


@pages_with(r"\]\(")
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", FENCED.sub("", page.read_text()))
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if heading:
            assert re.search(rf"(?mi)^#+ {heading.replace('-', ',?[ -]')}$", target.read_text())
