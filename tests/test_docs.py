import runpy
from pathlib import Path

PROJECT = Path(__file__).parents[1]


def test_the_settings_page_is_current():
    page = runpy.run_path(str(PROJECT / "infra" / "settings_page.py"))["page"]()
    assert (PROJECT / "docs" / "settings.md").read_text() == page, "run `make docs`"
