import re
import subprocess
import sys

import pytest

import reactune
from support import ROOT

PAGES = sorted(page for under in ("", "docs/**/", "data/*/") for page in ROOT.glob(f"{under}*.md"))


def test_the_config_reference_is_current():
    made = subprocess.check_output([sys.executable, ROOT / "docs" / "make_config.py"], text=True)
    assert made == (ROOT / "docs" / "config.md").read_text("utf-8"), "run: make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_every_public_name_is_documented():
    page = (ROOT / "docs" / "python.md").read_text("utf-8")
    assert [name for name in reactune.__all__ if f"`{name}" not in page] == []
