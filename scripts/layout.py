"""Checks which folder includes which, and that no folder has too many files."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A component of src may include itself and those on earlier lines, but none beside it.
LAYERS = (
    ("ir", "runtime"),
    ("analysis",),
    ("rewrite",),
    ("frontend", "transform", "autodiff", "check", "cpu", "cuda"),
    ("driver",),
    ("tools",),
    ("api",),
)
# Who may include the headers that are not in src. `unweave` is the public interface in include/.
OUTSIDE = {
    "clang": {"frontend"},
    "clang-c": {"frontend"},
    "llvm": {"frontend", "cpu"},
    "llvm-c": {"frontend", "cpu"},
    "unweave": {"driver", "tools", "api", "include", "python/bindings"},
}
USERS_HEADERS = "src/frontend/headers"
MOST_FILES = 40

LEVEL = {component: level for level, layer in enumerate(LAYERS) for component in layer}
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def may_include(component: str, header: str, is_quoted: bool) -> bool:
    top, slash, _ = header.partition("/")
    if ".." in header.split("/"):
        return False
    if top in OUTSIDE:
        return component in OUTSIDE[top]
    if slash and top in LEVEL:
        return top == component or LEVEL[top] < LEVEL.get(component, 0)
    # In src, a header of ours is named from src. Only the bindings name one that stands beside them.
    return not is_quoted or (component == "python/bindings" and not slash)


def include_problems(root: Path, folder: Path, component: str) -> Iterator[str]:
    for path in sorted(folder.rglob("*")):
        if path.suffix not in (".cpp", ".h", ".def") or path.is_relative_to(root / USERS_HEADERS):
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if (found := INCLUDE.match(line)) and not may_include(component, found[2], found[1] == '"'):
                yield f"{path.relative_to(root)}:{number}: {component} may not include {found[2]}"


def size_problems(root: Path, top: Path) -> Iterator[str]:
    for folder in [top, *sorted(top.rglob("*"))]:
        if folder.is_dir() and folder.name != "__pycache__":
            count = sum(path.is_file() for path in folder.iterdir())
            if count > MOST_FILES:
                yield f"{folder.relative_to(root)}: has {count} files, more than {MOST_FILES}; split it by subject"


def problems(root: Path) -> Iterator[str]:
    for entry in sorted((root / "src").iterdir()):
        if entry.name in LEVEL:
            yield from include_problems(root, entry, entry.name)
        else:
            yield f"src/{entry.name}: is in no layer of scripts/layout.py"
    for client in ("include", "python/bindings"):
        yield from include_problems(root, root / client, client)
    for top in ("src", "tests/python"):
        yield from size_problems(root, root / top)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, nargs="?", default=Path(__file__).resolve().parent.parent)
    found = list(problems(parser.parse_args().root))
    print("\n".join(found) or "layout: the includes and the folders are in order")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
