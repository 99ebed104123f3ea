import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_demo_recovers_its_volume(tmp_path):
    picture = tmp_path / "result.png"
    command = [sys.executable, EXAMPLES / "recover_volume.py", "--steps", "60", "--output", picture]
    printed = subprocess.check_output(command, text=True)
    assert float(re.search(r"off by ([\d.]+)%", printed)[1]) < 15
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_the_wave_speed_is_fitted(tmp_path):
    picture = tmp_path / "result.png"
    command = [sys.executable, EXAMPLES / "fit_wave_speed.py", "--steps", "3", "--output", picture]
    printed = subprocess.check_output(command, text=True)
    assert float(re.search(r"([\d.]+)% of the misfit is left", printed)[1]) < 55
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_the_first_example_of_the_readme_runs():
    code = re.search(r"```python\n(.*?)```", (EXAMPLES.parent / "README.md").read_text(), re.DOTALL)[1]
    names = {}
    exec(code, names)
    assert names["gradients"]["x"][0] == 1, "the loop does not run there"
    assert names["gradients"]["rate"] < 0
