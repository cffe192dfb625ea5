"""The known answers of NIST, R and exact arithmetic that are kept beside the clone."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("cases", ["nist", "r", "pitfalls", "files", "questions", "effects", "selection"])
def test_reference_cases(shared, cases):
    command = [sys.executable, shared / "run-cases", shared / "cases" / f"{cases}.json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("faults", ["engine", "files", "frames", "statements"])
def test_known_faults(shared, faults):
    command = [sys.executable, "-m", "pytest", "-q", shared / "cases" / "faults" / f"test_{faults}.py"]
    result = subprocess.run([*command, "-p", "no:cacheprovider"], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
