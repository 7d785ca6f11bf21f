"""`report.html` in headless Chromium."""

import re
import shutil

import pytest

from hf_margctrl import Result
from hf_margctrl.data.modalities.base import Example
from hf_margctrl.report.page import REPORT_FILE, write_report
from tests.report.samples import audit_of, birds, picture_example, shortcuts, verdict

MARKUP = """"'></title></svg><img src=missing.png><script>document.title=1</script><u>{{ 7 * 7 }} &amp;"""
LONG = "unbroken" * 40
# For each piece of text, its colour and that of the nearest background behind it.
COLOURS = """[...document.querySelectorAll("main *")]
    .filter(own => [...own.childNodes].some(node => node.nodeType == Node.TEXT_NODE && node.data.trim()))
    .map(own => {
        let behind = own;
        while (getComputedStyle(behind).backgroundColor == "rgba(0, 0, 0, 0)") behind = behind.parentElement;
        const style = getComputedStyle(own);
        return [own instanceof SVGElement ? style.fill : style.color, getComputedStyle(behind).backgroundColor];
    })"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def tab(browser):
    with browser.new_context(viewport={"width": 360, "height": 740}) as context:
        yield context.new_page()


def full_report(folder, text="pond"):
    """The address of a page with every section, where `text` is in every place that a user's words can reach."""
    names = {"labels": (text, "duck"), "places": (text, "water")}
    rows, curve = birds((5, 15, 15, 5), **names), [[0.5] * 8, [0.9] * 8]
    results = audit_of(
        rows,
        kind="train",
        model={"name": text},
        dataset={"name": text, "notes": [text], "warnings": [text], "skipped_rows": {text: 1}},
        command=text,
        selection={"split": "validation", "step": 20},
        history={"validation": {"groups": [text] * 8, "step": [10, 20], "accuracy": curve, "loss": curve}},
        shortcuts=shortcuts(word=text, label=text),
        verdict=verdict(birds(**names), rows, text=text),
        auto={"chosen": text, "reason": text, "candidates": [{"name": text, "score": 0.8, "chosen": True}]},
    )

    def example_of(row_id):
        return picture_example(row_id) if row_id.endswith("1") else Example(text=f"By the {text}.")

    write_report(folder, results, {"test": rows}, example_of)
    return (folder / REPORT_FILE).as_uri()


def test_it_asks_for_nothing_but_itself_and_shows_its_pictures(tab, tmp_path):
    address, asked, complaints = full_report(tmp_path), [], []
    tab.on("request", lambda request: asked.append(request.url))
    tab.on("console", lambda message: complaints.append(message.text))  # where blocked requests and bad SVG show
    tab.goto(address)
    assert [url for url in asked if not url.startswith("data:")] == [address] and not complaints
    assert set(tab.evaluate("[...document.images].map(image => image.naturalWidth)")) == {40}
    assert tab.locator("script").count() == 0


@pytest.mark.parametrize("text", ["pond", LONG], ids=["short names", "long names"])
def test_nothing_scrolls_sideways_on_a_phone(tab, tmp_path, text):
    tab.goto(full_report(tmp_path, text))
    assert tab.evaluate("document.documentElement.scrollWidth") == 360


def luminance(colour):
    channels = [int(channel) / 255 for channel in re.findall(r"\d+", colour)[:3]]
    linear = [value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_the_contrast_that_wcag_asks_for(tab, tmp_path, scheme):
    tab.emulate_media(color_scheme=scheme)
    tab.goto(full_report(tmp_path))
    pairs = {tuple(map(luminance, colours)) for colours in tab.evaluate(COLOURS)}
    assert len(pairs) > 5
    for ink, paper in pairs:
        assert (ink > paper) == (scheme == "dark")
        assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) >= 4.5


def test_markup_shows_as_text_and_makes_no_element(tab, tmp_path):
    def shown(text):
        tab.goto(full_report(tmp_path, text))
        elements = tab.evaluate("[...document.querySelectorAll('*')].map(own => own.tagName + own.attributes.length)")
        return elements, tab.title().count(text), tab.locator("main").text_content().count(text)

    assert shown(MARKUP) == shown("-plain")


def test_in_a_notebook_the_page_shows_and_its_links_stay_inside_it(tab, tmp_path):
    full_report(tmp_path)
    (tmp_path / "notebook.html").write_text(Result(tmp_path)._repr_html_(), encoding="utf-8")
    tab.goto((tmp_path / "notebook.html").as_uri())
    inside = tab.frame_locator("iframe")
    inside.get_by_role("link", name="Margins").click()
    inside.locator(":target").wait_for(timeout=5000)
    assert inside.locator("h1").count() == 1 and "Margins" in inside.locator(":target").text_content()
