import runpy
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "update_function_docs.py"


def test_the_function_page_is_current():
    script = runpy.run_path(str(SCRIPT))
    text = script["PAGE"].read_text()
    assert text == script["updated"](text), f"run scripts/{SCRIPT.name}"
