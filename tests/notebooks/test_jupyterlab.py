"""What a notebook's user sees, in JupyterLab under Chromium. All tests share one kernel.

Where jupyter-server-proxy is installed, the dashboard is also opened through it.
"""

import re
from base64 import b64decode
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pytest

from orchestrator.display.charts.canvas import COLOURS
from tests.browser import chromium
from tests.notebooks.lab import PREFIX, Lab, server

pytestmark = [pytest.mark.slow, pytest.mark.extras, pytest.mark.filterwarnings("ignore")]

START = f"""
import gc, os, sys, time
sys.path.append({str(Path(__file__).parents[2])!r})
import orchestrator
from tests.generated import table

frame = table(600)
given = {{"features": ["x", "steps", "tree"], "validation": 0.25, "threads": 1}}
binary = given | {{"params": {{"objective": "binary:logistic", "max_depth": 2}}}}
run = orchestrator.train(frame, "yes", rounds=6, tags={{"month": "<b>May"}}, **binary)
run
"""
VIEWS = {
    "run.plot_history()": ("", 1),
    "run.validate(by='tree', threads=1)": ("validation by tree", 3),
    "run.evaluate(frame, threads=1)": ("logloss", 0),
    "orchestrator.export(run, 'run.zip')": ("It holds your rows", 0),
    "orchestrator.list_runs()": ("month=<b>May", 0),
    "orchestrator.gc(dry_run=True)": ("Would remove", 0),
    "other = orchestrator.train(frame, 'yes', rounds=1, **binary)\n"
    "orchestrator.diff(run, other, data=table(300, 1), threads=1)": ("95% interval", 0),
}
"""Each cell, with some words that it shows and the fewest charts."""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    root, home = tmp_path_factory.mktemp("served"), tmp_path_factory.mktemp("jupyter")
    with chromium() as browser, server(root, home) as (address, token):
        opened = Lab(browser.new_context().new_page(), address, token, root)
        opened.run(START)
        yield opened


@pytest.fixture(scope="module")
def shown(lab):
    return {source: lab.run(source) for source in VIEWS}


def text_of(output, awaited):
    output.get_by_text(awaited).first.wait_for(state="attached")
    return output.inner_text()


def charts_of(output, fewest):
    """Return the SVG of each image, once the browser has decoded it."""
    output.locator("img").nth(fewest - 1).wait_for()
    script = "all => Promise.all(all.map(image => image.decode().then(() => image.src)))"
    sources = output.locator("img").evaluate_all(script)
    return [ElementTree.fromstring(b64decode(source.partition(",")[2])) for source in sources]


def curve_start(chart, colour):
    """Return the height at which the line of this colour starts. The legend's comes after it."""
    lines = (path for path in chart.findall(".//{*}path") if colour in path.get("style", ""))
    return float(next(lines).get("d").split()[2])


def test_our_error_is_its_message_and_the_traceback_is_kept(lab):
    failed = lab.run("pass\norchestrator.train(frame, 'yess', **given)", fails=True)
    lines = text_of(failed, "InputError").splitlines()
    assert lines[-2:] == [
        'InputError: the pandas frame has no column "yess" (label=). Did you mean "yes"?',
        "Raised by line 2 of the cell. %tb shows the full traceback.",
    ]
    assert len(lines) <= 4
    assert "training.py" in text_of(lab.run("%tb", fails=True), "Traceback")
    debugger = lab.start("%debug")
    debugger.locator("input").fill("quit")
    debugger.locator("input").press("Enter")
    lab.finish()
    assert re.search(r"> .*orchestrator/\w+/.*\.py", debugger.inner_text())


@pytest.mark.parametrize("error", ["orchestrator.InternalError", "KeyError", "KeyboardInterrupt"])
def test_a_bug_and_other_peoples_errors_keep_their_traceback(lab, error):
    failed = lab.run(f"def deep():\n    raise {error}('no')\ndeep()", fails=True)
    assert "in deep" in text_of(failed, "Traceback")


def test_an_error_in_the_users_objective_shows_its_lines(lab):
    source = "def helper(y):\n    return y.nothing\ndef loss(y, margin):\n    return helper(y)\n"
    source += "orchestrator.train(frame, 'value', objective=loss, **given)"
    said = text_of(lab.run(source, fails=True), "InputError")
    assert re.search(r"in loss\s+return helper\(y\).*in helper\s+return y.nothing", said, re.S)
    assert "training.py" not in said


def test_an_interrupt_says_that_it_resumes_and_the_curve_then_has_its_earlier_rounds(lab):
    lab.run("orchestrator.train(frame, 'value', rounds=40, **given);")  # it leaves a checkpoint
    live = lab.start("orchestrator.train(frame, 'value', rounds=50_000, **given)")
    try:
        live.get_by_text("validation rmse").wait_for()
        live.locator("img").wait_for()
        while_live = lab.snapshot()
    finally:
        lab.command("notebook:interrupt-kernel")
        lab.finish()
    said = text_of(live, "KeyboardInterrupt")
    assert "Resuming from the checkpoint at round 40" in said
    assert "Stopped. Running the cell again resumes from the last checkpoint" in said
    assert "Traceback" not in said
    assert "retries.py" in text_of(lab.run("%tb", fails=True), "Traceback")

    untrusted = list(lab.colleagues_copy(while_live).values())[-1]
    (chart,) = charts_of(untrusted, 1)
    assert untrusted.locator("progress").get_attribute("max") == "50000"
    # Without the earlier rounds, the training curve would start far below the validation curve.
    train, validation = (curve_start(chart, colour) for colour in COLOURS[:2])
    assert abs(train - validation) < 60


def test_a_search_says_that_it_replaces_the_cluster_and_the_first_link_lives_on(lab):
    link = lab.page.get_by_role("link", name="Dask dashboard", include_hidden=True).first
    port = re.fullmatch(rf"{PREFIX}proxy/(\d+)/status", link.get_attribute("href"))[1]
    has_proxy = find_spec("jupyter_server_proxy")
    addresses = [f"http://127.0.0.1:{port}/status"]
    addresses += [link.evaluate("a => a.href")] if has_proxy else []
    tabs = [lab.page.context.new_page() for _ in addresses]

    def names_on_dashboards():
        found = set()
        for tab, address in zip(tabs, addresses, strict=True):
            tab.goto(address.replace("/status", "/info/main/workers.html"))
            found.add(tab.locator("h1").first.inner_text())
            tab.goto(address)
            tab.locator("canvas").first.wait_for()  # it is drawn from what the websocket sends
        return found

    before = names_on_dashboards()
    space = "space={'max_depth': [1, 2]}, trials=2, rounds=2, workers=2"
    searched = lab.run(f"orchestrator.search(frame, 'value', {space}, **given)")
    said = text_of(searched, "wins")
    assert "of 1 worker(s) with 1 thread(s) was replaced by one of 2 worker(s)" in said
    after = names_on_dashboards()
    assert len(before) == len(after) == 1
    assert before != after
    for tab in tabs:
        tab.close()


def test_a_tab_that_outlives_its_cluster_prints_nothing(lab):
    from bokeh.util.token import generate_jwt_token

    start = "client = orchestrator.start_cluster(1, threads=1)"
    address = text_of(lab.run(f"{start}\nprint(client.dashboard_link)"), "http://").split()[-1]
    tab = lab.page.context.new_page()
    with tab.expect_websocket() as opened:
        tab.goto(address)
    tab.locator("canvas").first.wait_for()
    lab.run(f"{start}\ngc.collect();")
    # The tab connects again with its token, which expires five minutes after it was opened.
    token = generate_jwt_token("old", expiration=-1)
    connect = """([url, token]) => new Promise(closed => {
        const socket = new WebSocket(url, ['bokeh', token]);
        socket.onopen = () => socket.onclose = () => closed(true);
        socket.onerror = () => closed(false);
    })"""
    assert tab.evaluate(connect, [opened.value.url, token])
    lab.run("client.close()\nclient.cluster.close()\norchestrator.stop_cluster()\ngc.collect();")
    tab.close()
    assert "tornado.application" not in str(lab.snapshot())


MONEY = r"$0-$500 \(x\) \begin{a}b\end{a} $$c$$"


def test_users_text_is_not_typeset_here_or_in_a_colleagues_copy(lab):
    lab.run(f"money = {MONEY!r}\nbands = frame.assign(**{{money: 1}})")
    options = "features=['x', money], validation=0.25, threads=1, rounds=2, store='prices'"
    sources = [
        f"priced = orchestrator.train(bands, 'value', {options}, tags={{'band': money}})\npriced",
        "priced.validate(by=money, threads=1)",
        "orchestrator.list_runs(store='prices')",
        "orchestrator.show(bands[['value', money]], 'value')",
    ]
    control = "from IPython.display import HTML\nHTML('<p>$0-$500</p>')"
    own = {source: lab.run(source) for source in (*sources, control)}
    for outputs in (own, lab.colleagues_copy(lab.snapshot())):
        outputs[control].locator("mjx-container").wait_for(state="attached")
        for source in sources:
            outputs[source].get_by_text(MONEY).first.wait_for(state="attached")
            assert outputs[source].locator("mjx-container").count() == 0, source


def test_the_reports_link_opens_it_even_from_another_folder(lab):
    source = (
        "os.chdir('..')\ntry:\n    found = orchestrator.report(run, 'a b#1.html', validate=False)"
    )
    link = lab.run(f"{source}\nfinally:\n    os.chdir('work')\nfound").get_by_role("link")
    lab.page.wait_for_function("a => a.href.includes('/files/')", arg=link.element_handle())
    assert urlsplit(link.get_attribute("href")).path == f"{PREFIX}files/a%20b%231.html"
    link.click()
    page = lab.page.frame_locator(".jp-HTMLViewer iframe")
    assert "yes" in page.locator("h1").inner_text()


def test_a_page_that_jupyter_cannot_serve_is_named_and_not_linked(lab, tmp_path):
    for place in (f"{tmp_path}/r.html", "memory://bucket/r.html", f"{lab.root}/.hidden/r.html"):
        output = lab.run(f"orchestrator.report(run, {place!r}, validate=False)")
        assert place in text_of(output, "The report")
        assert output.get_by_role("link").count() == 0


LEAST_CONTRAST = """output => {
    const light = colour => {
        const [r, g, b] = colour.match(/[\\d.]+/g).map(part => (part / 255) ** 2.2);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const ground = light(getComputedStyle(output.closest('.jp-Notebook')).backgroundColor);
    const inks = [...output.querySelectorAll('.jp-RenderedHTML *')]
        .map(element => light(getComputedStyle(element).color));
    return Math.min(...inks.map(ink => Math.max(ink / ground, ground / ink)));
}"""
LAYOUT = """output => [...output.querySelectorAll('dt, dd, td, li, img')].map(element => {
    const style = getComputedStyle(element);
    return [style.textAlign, style.float, style.padding, style.borderBottom, element.textContent];
})"""


def test_each_view_reads_the_same_in_a_colleagues_copy_in_the_dark(lab, shown):
    lab.command("apputils:change-theme", theme="JupyterLab Dark")
    lab.page.wait_for_selector("body[data-jp-theme-light=false]", state="attached")
    lab.page.wait_for_selector("#jupyterlab-splash", state="detached")
    copy = lab.colleagues_copy(lab.snapshot())
    for source, (words, charts) in (VIEWS | {START: ("Guarantee", 1)}).items():
        if words:
            assert not re.search(r"[{}]|<svg|\w\(\w+=", text_of(copy[source], words)), source
        if charts:
            assert all(chart.findall(".//{*}text") for chart in charts_of(copy[source], charts))
        assert copy[source].evaluate(LEAST_CONTRAST) > 4.5, source
        if source in shown:
            assert copy[source].evaluate(LAYOUT) == shown[source].evaluate(LAYOUT), source
    first, value = (copy[START].locator(name).first.bounding_box() for name in ("th", "td"))
    assert first["y"] == value["y"]
    assert first["x"] + first["width"] == pytest.approx(value["x"])
