"""scripts/layout.py, on small trees with one fault or none."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "scripts/layout.py"


def check(root, files):
    (root / "src").mkdir(exist_ok=True)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    result = subprocess.run([sys.executable, SCRIPT, root], capture_output=True, text=True)
    return result.returncode, result.stdout


def test_includes_that_point_the_right_way_pass(tmp_path):
    files = {
        "src/cpu/plan/A.cpp": '#include "cpu/B.h"\n#include "rewrite/C.h"\n#include <llvm-c/Core.h>\n#include <vector>',
        "src/api/D.cpp": '#include "unweave/Entry.h"\n#include "ir/IR.h"\n#include <fmt/core.h>',
        "src/frontend/headers/cuda.h": "#include <unweave/runtime.h>\n#include <cuda/std/tuple>",
        "python/bindings/E.cpp": '#include "Arrays.h"\n#include "unweave/Entry.h"',
    }
    assert check(tmp_path, files)[0] == 0


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("src/analysis/index/A.h", '"rewrite/simplify/Fold.h"'),
        ("src/cpu/A.cpp", '"cuda/Backend.h"'),
        ("src/cpu/A.cpp", "<check/Report.h>"),
        ("src/cpu/A.cpp", '"cpu/../cuda/Backend.h"'),
        ("src/cpu/A.cpp", '"Backend.h"'),
        ("src/cpu/A.cpp", "<clang/AST/Decl.h>"),
        ("src/ir/A.def", '"runtime/Launch.h"'),
        ("src/transform/A.cpp", "<llvm/IR/Module.h>"),
        ("src/autodiff/A.cpp", '"unweave/Error.h"'),
        ("include/unweave/A.h", '"ir/IR.h"'),
        ("python/bindings/A.cpp", '"driver/Errors.h"'),
    ],
)
def test_a_wrong_include_is_named_with_its_line(tmp_path, path, header):
    status, output = check(tmp_path, {path: f"// A comment\n#include {header}\n"})
    assert status == 1
    assert output.startswith(f"{path}:2: ")
    assert output.endswith(f" may not include {header[1:-1]}\n")


def test_a_new_component_needs_a_layer(tmp_path):
    assert check(tmp_path, {"src/hip/A.cpp": ""}) == (1, "src/hip: is in no layer of scripts/layout.py\n")


@pytest.mark.parametrize("folder", ["src/ir", "src/frontend/headers/unweave", "tests/python"])
def test_a_folder_holds_at_most_forty_files(tmp_path, folder):
    assert check(tmp_path, {f"{folder}/{number}.h": "" for number in range(40)})[0] == 0
    status, output = check(tmp_path, {f"{folder}/40.h": ""})
    assert status == 1
    assert output.startswith(f"{folder}: has 41 files")
