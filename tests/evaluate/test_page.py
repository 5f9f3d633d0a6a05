"""The page in a real browser, and the exports, with hostile text wherever a user can put any."""

import csv
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from support import synthetic
from support.benches import evaluated_project, train_bench
from support.browser import chromium, set_width
from trustfuse.core.latents import TrainingData
from trustfuse.core.rows import Task
from trustfuse.evaluate.report.build import build_report
from trustfuse.evaluate.report.previews import previews_file, rows_to_preview

pytestmark = pytest.mark.slow

SCRIPT = "</script><script>console.error('x')</script>"
CLASSES = (SCRIPT, "=1+1 \"a\" | 'b' *c*", r"50% $x_1$ & {\y} #~^ 猫")
MODALITY, HEAD = "../$a_b$ <i>", "my_head"
PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    train, validation, test = (
        replace(
            synthetic.blobs(90, widths={"image": 6, MODALITY: 6}, noise=2, draw=draw),
            task=Task(CLASSES),
        )
        for draw in range(3)
    )
    methods = {HEAD: {"head": "concat"}, "tmc": {}}
    bench = train_bench(TrainingData(train, validation, validation), test, methods)
    protocols = {"corruption": {}, "conflict": {}, "risk": {}}
    project = evaluated_project(
        tmp_path_factory.mktemp("page"), bench, protocols, title=SCRIPT, previews=True
    )
    finding = {"id": "7", "finding": "wrong_label", "score": 0.9, "detail": f"labelled {SCRIPT}"}
    audit = {"summary": "Audited 90 rows.", "rows": [finding | {"trust": {MODALITY: 1.0}}]}
    project.audit_file.write_text(json.dumps(audit))
    first, second, *_ = rows_to_preview(project)
    previews = {
        first: {"image": {"image": PIXEL}, MODALITY: {"text": SCRIPT}},
        second: {"image": {"image": "elsewhere.png"}},
    }
    previews_file(project).write_text(json.dumps(previews))
    build_report(project)
    return project


@pytest.fixture(scope="module")
def page(project):
    with chromium() as browser:
        browser.get("about:blank")
        browser.get_log("performance")
        browser.get(project.report_file.as_uri())
        yield browser


def select(page, selector):
    return page.find_elements("css selector", selector)


def test_the_page_loads_whole_with_no_error_and_no_request(page, project):
    events = [json.loads(entry["message"])["message"] for entry in page.get_log("performance")]
    urls = {
        e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"
    }
    assert {url for url in urls if not url.startswith("data:")} == {project.report_file.as_uri()}
    assert page.get_log("browser") == []
    widths = page.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 10
    assert all(widths)


def test_users_text_shows_as_typed_in_the_page(page):
    headers = {cell.text for cell in select(page, "details[open] tbody th")}
    assert {*CLASSES, HEAD, f"only-{MODALITY}"} <= headers
    assert page.title == select(page, "h1")[0].text == select(page, ".rows q")[0].text == SCRIPT
    assert select(page, ".rows p")[-1].text == f"Wrong label, 90.0% likely\nlabelled {SCRIPT}"


def test_the_control_moves_the_operating_point(page, project):
    (slider,), (output,), (marker,) = (
        select(page, name) for name in ("input", "output", ".marker")
    )
    findings = json.loads((project.protocol_folder("risk") / "findings.json").read_text())
    for head in (HEAD, "tmc"):
        Select(select(page, "select")[0]).select_by_visible_text(head)
        slider.send_keys(Keys.END)
        accuracy = next(
            v for *key, v in findings["scores"] if key == [head, 0, "clean", "accuracy"]
        )
        assert (
            f"100.0% of them (90 of 90), with an error of {100 - 100 * accuracy:.1f}%"
            in output.text
        )
    right = marker.rect["x"]
    slider.send_keys(Keys.PAGE_DOWN * 5)
    assert re.search(r"with confidence of \d\d\.\d+% or more", output.text)
    assert marker.rect["x"] < right - 50


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_never_scrolls_sideways(page, width):
    set_width(page, width)
    assert page.execute_script("return document.documentElement.scrollWidth") <= width


def test_users_text_shows_as_typed_in_the_exports(project):
    paper = project.protocol_folder("paper")
    table = paper / "tables" / "classes-all-3-classes"
    html = MarkdownIt().enable("table").render(table.with_suffix(".md").read_text())
    cells = {
        "".join(cell.itertext()) for cell in ElementTree.fromstring(f"<p>{html}</p>").iter("td")
    }
    assert set(CLASSES) <= cells
    with table.with_suffix(".csv").open() as file:
        assert {row["Class"] for row in csv.DictReader(file)} == {
            SCRIPT,
            f"'{CLASSES[1]}",
            CLASSES[2],
        }
    escaped = r"50\% \$x\_1\$ \& \{\textbackslash{}y\} \#\textasciitilde{}\textasciicircum{} 猫 &"
    assert escaped in table.with_suffix(".tex").read_text()
    figure = ElementTree.parse(paper / "figures" / "corruption-image-gaussian-accuracy.svg")
    assert f"only-{MODALITY}" in figure.getroot().itertext()
