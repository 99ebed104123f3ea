"""The wheel that `make wheel` built, and an installation from git, each in a new environment outside the checkout."""

import os
import subprocess
import sys
import sysconfig

import pytest
from manual import ROOT, blocks, save_files

pytestmark = pytest.mark.slow

FIRST_EXAMPLE = next(text for language, text in blocks(ROOT / "README.md") if language == "python")
OTHER_LLVMS = ["import triton, torch._inductor.compile_fx", "import jax; jax.jit(jax.numpy.sin)(1.0)"]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["UNWEAVE_CACHE_DIR"] = ""
    return subprocess.run(command, cwd=cwd, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def install(requirement, folder):
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    run("venv/bin/pip", "install", "--quiet", requirement, cwd=folder)
    return folder / "venv"


@pytest.fixture(scope="module")
def wheel():
    (path,) = (ROOT / "dist").glob(f"unweave-*-cp3{sys.version_info.minor}-*.whl")
    return path


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("wheel"))


def test_it_is_small_and_needs_no_llvm(wheel, venv):
    assert wheel.stat().st_size < 60e6
    package = next(venv.glob("lib/*/site-packages/unweave"))
    assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
    assert str(package) in run(venv / "bin/unweave", "doctor", cwd=venv)
    (extension,) = package.glob("_core*.so")
    libraries = [line.split() for line in run("ldd", extension, cwd=venv).splitlines() if "=>" in line]
    outside = {name.partition(".")[0] for name, _, path, *_ in libraries if not path.startswith(str(venv))}
    assert outside <= {"libc", "libm", "libgcc_s", "libpthread", "libstdc++", "libz"}
    exported = run("nm", "-D", "--defined-only", package / "lib/libunweave.so", cwd=venv).splitlines()
    assert exported and all("7unweave" in line for line in exported)


def test_it_runs_the_first_example(venv):
    assert run(venv / "bin/python", "-c", FIRST_EXAMPLE, cwd=venv)


@pytest.mark.parametrize("hidden", ["/usr/include", "/usr/include/c++"])
def test_it_needs_no_compiler(venv, hidden):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("hiding folders needs a mount namespace")
    hide = (
        f'for folder in {hidden} /usr/lib/llvm-22 /usr/lib/gcc; do mount -t tmpfs none $folder || exit; done; exec "$@"'
    )
    bare = "unshare", "--map-root-user", "--mount", "sh", "-c", hide, "sh"
    assert run(*bare, venv / "bin/python", "-c", FIRST_EXAMPLE, cwd=venv)
    assert "needs g++" in run(*bare, venv / "bin/unweave", "doctor", cwd=venv)
    assert "simulate" in run(
        *bare, venv / "bin/unweave", "grad", ROOT / "tests/python/frameworks.cu", "--entry=simulate", cwd=venv
    )


@pytest.mark.parametrize("steps", [[*OTHER_LLVMS, FIRST_EXAMPLE], [FIRST_EXAMPLE, *OTHER_LLVMS]], ids=["last", "first"])
def test_it_shares_a_process_with_other_llvms(venv, steps):
    setup = (
        f"import os, sys; sys.path.append({sysconfig.get_path('purelib')!r}); sys.setdlopenflags(os.RTLD_GLOBAL | 2)"
    )
    assert run(venv / "bin/python", "-c", "\n".join([setup, *steps, FIRST_EXAMPLE]), cwd=venv)


def test_the_cmake_project_of_the_manual_builds_and_follows_headers(venv, tmp_path):
    project = tmp_path / "a project"
    project.mkdir()
    save_files(ROOT / "docs/cpp.md", project)
    source, header, derivative = project / "scale.cu", project / "power 1.h", project / "build/scale_grad.cu"
    source.write_text(f'#include "{header.name}"\n' + source.read_text().replace("a *", "POWER(a) *"))
    header.write_text("#define POWER(a) a\n")

    package = run(venv / "bin/unweave", "--cmake-dir", cwd=project).strip()
    run("cmake", "-G", "Ninja", "-B", "build", f"-Dunweave_DIR={package}", cwd=project)
    run("cmake", "--build", "build", cwd=project)
    assert run("build/example", cwd=project) == "12 5\n"
    assert "scale_backward" in derivative.read_text() and "expf" not in derivative.read_text()
    assert "no work to do" in run("cmake", "--build", "build", cwd=project)

    header.write_text("#define POWER(a) expf(a)\n")
    run("cmake", "--build", "build", cwd=project)
    assert "expf" in derivative.read_text()


def test_an_installation_from_git_runs_the_first_example(tmp_path):
    assert run(install(f"git+{ROOT.as_uri()}", tmp_path) / "bin/python", "-c", FIRST_EXAMPLE, cwd=tmp_path)
