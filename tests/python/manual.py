"""The code blocks of the README and of the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    """The language and the text of each, but for those that follow a comment `<!-- not run: why -->`."""
    found = re.findall(r"^(<!-- not run: .*? -->\n+)?```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for excuse, language, text in found if not excuse]


def save_files(page, folder):
    """A block whose first line is a comment with a file's name is that file."""
    for _, text in blocks(page):
        if name := re.match(r"(?://|#) (\w+\.\w+)\n", text):
            (folder / name[1]).write_text(text)
