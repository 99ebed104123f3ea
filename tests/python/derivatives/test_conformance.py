"""Each conformance case, plain and in both modes, against its float64 reference."""

from pathlib import Path

import pytest
from conformance import run

CASES = run.find_cases([Path(run.__file__).parent / "cases"])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.source.stem)
def test_case(case, backend):
    run.check_any(case, backend=backend)
