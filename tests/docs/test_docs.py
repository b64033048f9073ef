import re
import runpy

import pytest

import reactune
from support import ROOT

PAGES = sorted(page for under in ("", "docs/**/", "data/*/") for page in ROOT.glob(f"{under}*.md"))


def test_the_generated_pages_are_current():
    made = runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]()
    assert made == {path: path.read_text("utf-8") for path in made}, "run: make docs"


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
