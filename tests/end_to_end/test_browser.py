"""The report and MLflow's UI, as Chromium shows them."""

import base64
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from selenium.webdriver.common.by import By

import protosweep
from protosweep.store import Store
from protosweep.store.sweep_record import SweepRecord
from protosweep.system.environment import environment
from tests import support
from tests.support import servers, sweeps_to_read
from tests.support.browser import Browser

pytestmark = pytest.mark.slow
PHONE, LAPTOP, A4 = (390, 844), (1366, 768), (688, 1017, "print")  # A4 without its margins
SWEEPS = ["searched", "odd", "running", "shapes", "photos", "failed", "stopped", "four"]


@pytest.fixture(scope="module")
def browser():
    with Browser() as chromium:
        yield chromium


@pytest.fixture(scope="module")
def lab(tmp_path_factory, backbones, shapes, empty_mirror):
    """A home with one sweep of each kind. The sweep called `running` is locked, as its driver would have it."""
    folder = tmp_path_factory.mktemp("lab")
    store = Store(folder / "home")
    shutil.copy(empty_mirror, store.home)
    with pytest.MonkeyPatch.context() as patch, environment({"PROTOSWEEP_HOME": str(store.home)}):
        patch.chdir(folder)
        support.sweep_in_process(patch)
        sweeps_to_read.searched()
        sweeps_to_read.searched("running")
        sweeps_to_read.forget_the_last_runs(store, "running")
        sweeps_to_read.odd_names()
        sweeps_to_read.failed()
        sweeps_to_read.stopped()
        sweeps_to_read.four_arms()
        params = {"data": str(shapes), "backbone": backbones["open_clip"], "tuning": "heads", "text_source": "random"}
        lgpro = {"name": "shapes", "method": "lgpro", "params": params | {"n": 8, "epochs": 2, "batch_size": 16}}
        lgpro |= {"space": {"k": [3, "adaptive"]}, "search": {"seeds": [0]}}
        protosweep.sweep(lgpro | {"confirm": {"seeds": [1, 2], "baseline": {"method": "cluspro"}}})
        params = {"data": str(support.split_class_folders("photos")), "backbone": backbones["open_clip"]}
        compare = {"baseline": "clip", "seeds": [0, 1], "arms": {"clip": {}, "probe": {"method": "linear-probe"}}}
        protosweep.sweep({"name": "photos", "method": "clip", "params": params, "compare": compare})
        protosweep.sync()
        with SweepRecord(store, "running").only_driver():
            support.cli_here("report", "running")
            yield store


def open_report(browser, lab, name, size=LAPTOP):
    browser.resize(*size)
    browser.get((lab.sweep_folder(name) / "report/report.html").as_uri())


@pytest.mark.parametrize("size", [PHONE, (800, 600), (1000, 700), LAPTOP, A4], ids=lambda size: size[0])
@pytest.mark.parametrize("name", SWEEPS)
def test_nothing_is_cut_off(browser, lab, name, size):
    open_report(browser, lab, name, size)
    browser.photograph(f"{name}-{size[0]}")
    assert browser.cut_off() == []
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("searched", ["finished, with failures", "with the baseline", "out of memory", "protosweep retry searched"]),
        ("running", ["This sweep is running", "This search has tried", "still running"]),
        ("failed", ["no result for any arm on broken", "cannot read shard", "data=broken"]),
        ("stopped", ["was stopped before its end", "up to 54 left", "shown so far"]),
        ("four", ["This sweep finished", "On pets, ours has the best", "ours †"]),
        ("odd", ["The data is birds", "with the baseline, plain"]),
        ("shapes", ["The data is shapes", "The chosen settings"]),
    ],
)
@pytest.mark.essential
def test_the_first_screen_says_what_happened_and_what_to_do(browser, lab, name, expected):
    open_report(browser, lab, name)
    first_screen = browser.execute_script(
        "return [...document.body.children].filter(one => one.getBoundingClientRect().bottom <= innerHeight)"
        ".map(one => one.innerText).join(' ')"
    )
    assert [text for text in [*expected, "What to do next"] if text not in first_screen] == []
    assert "winner" not in browser.text()


def test_each_term_is_explained_once(browser, lab):
    open_report(browser, lab, "shapes")
    browser.unfold()
    terms = [one.text.rstrip(":") for one in browser.find_elements(By.TAG_NAME, "dt")]
    assert len(terms) == len(set(terms))
    assert {
        "AUC",
        "HM",
        "seen and unseen",
        "Δ/σ",
        "P(A > B)",
        "shrinkage",
        "#0, #1, …",
        "intra-cluster distance",
    } <= set(terms)


def test_a_long_page_has_contents_and_folds_its_detail(browser, lab):
    open_report(browser, lab, "four")
    folded = browser.execute_script("return document.body.scrollHeight")
    browser.find_element(By.LINK_TEXT, "Training curves").click()
    assert 0 < browser.execute_script("return scrollY") < 2000
    browser.photograph("four-curves")
    browser.unfold()
    assert folded < 4500 < browser.execute_script("return document.body.scrollHeight") / 2


def test_odd_names_stay_text(browser, lab):
    open_report(browser, lab, "odd")
    assert all(name in browser.text() for name in sweeps_to_read.ODD_NAMES)
    assert browser.find_elements(By.CSS_SELECTOR, "script, b") == []


def test_the_page_alone_gives_every_file(browser, lab, tmp_path):
    report = lab.sweep_folder("searched") / "report"
    browser.resize(*LAPTOP)
    browser.get(Path(shutil.copy(report / "report.html", tmp_path)).as_uri())
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    browser.unfold()
    for text, original in (("LaTeX", "sigma.tex"), ("CSV", "sigma.csv"), ("PDF", "figures/sensitivity-0.pdf")):
        browser.find_element(By.LINK_TEXT, text).click()
        saved, content = tmp_path / Path(original).name, (report / original).read_bytes()
        support.wait_until(lambda saved=saved, content=content: saved.exists() and saved.read_bytes() == content, 30)
    assert content.startswith(b"%PDF") and b"/Type3" not in content
    assert len(browser.find_elements(By.LINK_TEXT, "PDF")) == len(list(report.glob("figures/*.svg"))) > 1


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not installed")
def test_a_print_on_a4_has_every_run(browser, lab):
    open_report(browser, lab, "shapes", A4)
    printed = browser.execute_cdp_cmd("Page.printToPDF", {"preferCSSPageSize": True})
    Path("report.pdf").write_bytes(base64.b64decode(printed["data"]))
    text = subprocess.run(["pdftotext", "-raw", "report.pdf", "-"], capture_output=True, text=True).stdout
    confirmed = [run["id"] for run in protosweep.status("shapes", home=lab.home)["runs"] if run["phase"] == "confirm"]
    assert len(confirmed) == 4 and all(run_id in "".join(text.split()) for run_id in confirmed)


@pytest.fixture(scope="module")
def links(lab):
    """What `protosweep ui` prints, while it serves."""
    port, log = support.free_port(), lab.home / "ui.log"
    command = [*support.COMMAND, "ui", "--port", str(port), "--home", str(lab.home)]
    with log.open("w") as output, closing(servers.Server(command, port, output)):
        yield dict(re.findall(r"^([\w, ]+): (http\S+)$", log.read_text(), re.MULTILINE))


def open_runs(browser, link, *texts, size=(3400, 1100)):
    browser.resize(*size)
    browser.get("about:blank")
    browser.get(link)
    browser.wait_for("matching run", *texts)
    return browser.execute_script(
        """const rows = [];
        for (const row of document.querySelectorAll('[role=row][row-index]'))
            rows[row.getAttribute('row-index')] = (rows[row.getAttribute('row-index')] || '') + ' ' + row.innerText;
        return rows"""
    )


def test_the_link_opens_on_the_configurations_with_the_choice_first(browser, links):
    assert len(links) == 2 * len(SWEEPS)
    rows = open_runs(browser, links["searched"], "estimate/val/accuracy", "test/accuracy_mean", "k_label", "baseline")
    browser.photograph("mlflow-searched")
    assert len(rows) == 12
    assert "chosen, on fresh seeds" in rows[0] and "chosen, tied with 1" in rows[2] and "x=2" in rows[2]
    assert any("out of memory" in row for row in rows) and any("raced" in row for row in rows)


def test_the_means_are_in_view_on_a_laptop_and_a_second_link_opens_the_seeds(browser, links):
    open_runs(browser, links["searched"], "test/accuracy_mean", size=LAPTOP)
    browser.photograph("mlflow-laptop")
    headers = browser.find_elements(By.CSS_SELECTOR, "[role=columnheader]")
    table = browser.find_element(By.CSS_SELECTOR, "[role=treegrid], [role=grid]").rect
    in_view = {one.text.strip() for one in headers if one.rect["x"] + one.rect["width"] <= table["x"] + table["width"]}
    assert {"test/accuracy_mean", "estimate/val/accuracy"} <= in_view
    rows = open_runs(browser, links["searched, by seed"], "seed 7", size=LAPTOP)
    browser.photograph("mlflow-seeds")
    assert rows and all(re.search(r"seed \d+: ", row) for row in rows)


def test_what_ui_advises_keeps_the_columns_and_shows_all_runs(browser, links):
    open_runs(browser, links["four"], "test/accuracy_mean")
    browser.find_element(By.XPATH, "//button[.='Override saved view']").click()
    browser.refresh()
    browser.wait_for("matching run", "test/accuracy_mean")
    browser.find_element(By.XPATH, "//label[.//input[@value='CHART']]").click()
    eye = By.CSS_SELECTOR, "[aria-label='Toggle visibility of runs']"
    support.wait_until(lambda: browser.find_element(*eye).is_displayed(), 30)
    browser.find_element(*eye).click()
    browser.wait_for("Show all runs")


def test_mlflow_shows_a_running_sweep_and_odd_names(browser, links):
    assert len(open_runs(browser, links["running"], "estimate/val/accuracy", "x=2")) == 10
    rows = open_runs(browser, links["odd"], "test/accuracy_mean", "<script>alert(1)</script>")
    browser.photograph("mlflow-odd")
    assert len(rows) == 15


def test_a_runs_description_leads_to_the_report(browser, links):
    open_runs(browser, links["searched"], "x=2")
    browser.find_element(By.PARTIAL_LINK_TEXT, "x=2").click()
    browser.wait_for("The search tried this configuration")
    browser.photograph("mlflow-run")
    browser.get(browser.find_element(By.LINK_TEXT, "Open the report").get_attribute("href"))
    (frame,) = support.wait_until(lambda: browser.find_elements(By.TAG_NAME, "iframe"), 90)
    browser.switch_to.frame(frame)
    browser.wait_for("What to do next")
    browser.switch_to.default_content()
    browser.photograph("mlflow-report")


def test_the_chosen_model_is_in_the_models_tab(browser, links):
    browser.get(links["shapes"].partition("/runs")[0] + "/models")
    browser.wait_for("chosen-seed-1", "Ready")
    browser.find_element(By.LINK_TEXT, "chosen-seed-1").click()
    browser.wait_for("model/test/closed/auc", "gamma")
    browser.photograph("mlflow-models")
