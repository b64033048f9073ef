import re
import subprocess
import sys

import pytest

import reactune
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("data/*/*.md"))]


def test_the_config_reference_is_current():
    made = subprocess.check_output([sys.executable, ROOT / "docs" / "make_config.py"], text=True)
    assert made == (ROOT / "docs" / "config.md").read_text("utf-8"), "run: make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_public_name_is_documented():
    page = (ROOT / "docs" / "python.md").read_text("utf-8")
    assert [name for name in reactune.__all__ if f"`{name}" not in page] == []
