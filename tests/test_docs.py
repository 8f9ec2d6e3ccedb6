import ast
import json
import re
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib import pyplot

DOCS = Path(__file__).parent.parent / "docs"


@pytest.mark.parametrize("page", ["pictures.md", "pipelines.md", "tracing.md", "hiwl-128.md", "models.md"])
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


def test_orbax_alone_reads_a_checkpoint_as_documented(model):
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / "format.md").read_text("utf-8"), re.DOTALL)
    exec(example.replace("/absolute/path/to/run", str(DOCS.parent / "hiwl_jax/weights/hiwl-128")), names := {})
    jax.tree.map(np.testing.assert_array_equal, names["params"], model.params)


def defined_names(node, prefix=""):
    for child in node.body:
        targets = child.targets if isinstance(child, ast.Assign) else [getattr(child, "target", child)]
        for target in targets:
            yield prefix + getattr(target, "name", getattr(target, "id", ""))
        if isinstance(child, ast.ClassDef):
            yield from defined_names(child, f"{child.name}.")


def test_the_architecture_page_names_only_files_and_functions_that_exist():
    page = (DOCS / "architecture.md").read_text("utf-8")
    tables = re.findall(r"^\|.*`(\w+)/`.*\n\| ---.*\n((?:\|.*\n)+)", page, re.MULTILINE)
    assert len(tables) == 5
    for package, rows in tables:
        for name in re.findall(r"`(.*?)`", rows.replace("`hiwl`", "").replace("`capacity`", "")):
            if name.endswith((".py", "/")):
                assert (path := DOCS.parent / package / name).exists(), path
            else:
                assert name in defined_names(ast.parse(path.read_text("utf-8"))), (path, name)


def test_every_link_leads_somewhere():
    for page in (*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")):
        for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / (path or page.name)
            assert target.exists(), (page.name, path)
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                assert heading in [title.replace(" ", "-") for title in titles], (page.name, heading)
