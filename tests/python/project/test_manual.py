"""Runs the Python and the commands on each page, in order. A page may use the tutorial's first step."""

import re
import shlex

import pytest
from manual import PAGES, ROOT, blocks, save_files

from unweave._cli import execute

TUTORIAL = ROOT / "docs/tutorial.md"


def name_of(page):
    return str(page.relative_to(ROOT))


def steps(page):
    for language, text in blocks(page):
        if language == "python":
            yield compile(text, page.name, "exec")
        elif language == "sh":
            lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines())
            yield from (words[1:] for words in lines if words[:1] == ["unweave"])


@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(page))], ids=name_of)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for source in (TUTORIAL, page):
        save_files(source, tmp_path)
    names = {}
    for step in [next(steps(TUTORIAL)), *steps(page)]:
        if isinstance(step, list):
            assert execute(step) == 0, step
        else:
            exec(step, names)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_paths_exist(page):
    folders = "bench|docs|examples|include|python|scripts|src|tests"
    paths = re.findall(rf"(?<![\w./-])(?:{folders})/[\w./-]*\w", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert [page for page in others if f"]({name_of(page)})" not in readme.read_text()] == []
