"""The code in the docs runs, their links lead somewhere, and the API page is current."""

import re
import runpy

import pytest
import timm

from tests.support.processes import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
over_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_blocks(page)], ids=lambda page: page.name
)
def test_the_code_runs(page, monkeypatch):
    create_model = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=False: create_model(name))
    names = {"__name__": __name__}
    for block in code_blocks(page):
        exec(compile(block, page, "exec"), names)


@over_pages
def test_links(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_page_is_current():
    script = runpy.run_path(str(ROOT / "docs/write_api.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"]()
