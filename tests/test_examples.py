"""Every example runs, and passes its own assertions."""

import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "examples"
EXAMPLES = sorted(set(FOLDER.glob("*.py")) - {FOLDER / "several_processes.py"})  # see test_processes.py


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example_runs_and_checks_its_result(path, tmp_path, monkeypatch, capsys):
    assert "assert " in path.read_text(), "An example should check its own result."
    monkeypatch.chdir(tmp_path)  # keeps any files that it writes out of the repository
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out
