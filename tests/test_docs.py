import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parent.parent / "docs"


@pytest.mark.parametrize("page", ["pictures.md", "hiwl-128.md", "models.md"])
def test_the_example_runs_and_its_assertion_holds(page):
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert "assert " in example
    exec(example, {})
