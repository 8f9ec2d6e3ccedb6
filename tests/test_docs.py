import json
import re
import tempfile
from pathlib import Path

import pytest
from matplotlib import pyplot

DOCS = Path(__file__).parent.parent / "docs"


@pytest.mark.parametrize("page", ["pictures.md", "hiwl-128.md", "models.md"])
def test_the_example_runs_and_its_assertion_holds(page):
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert "assert " in example
    exec(example, {})


@pytest.mark.parametrize("name", ["mark_a_picture", "verify_a_model"])
def test_the_notebook_runs_and_draws(name, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pyplot.switch_backend("agg")
    cells, names = json.loads((DOCS.parent / f"notebooks/{name}.ipynb").read_text("utf-8"))["cells"], {}
    for code in ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"):
        if not code.startswith("%pip"):
            exec(code, names)
    assert pyplot.gca().has_data()
    pyplot.close("all")
