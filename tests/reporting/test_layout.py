"""Awkward reports in Chromium: on a phone, on paper, and in the dark."""

import io
import re
import unicodedata

import numpy as np
import pandas as pd
import pypdf
import pytest
from PIL import Image

import orchestrator
from orchestrator.display import plots
from tests.browser import chromium

pytestmark = pytest.mark.slow

LONG = "customer_transactions_rolling_mean_over_{}_days_by_merchant_category"
HOSTILE = "<img src=x> $\\oops{$ &'"
PHONE, A4 = 375, 688  # in pixels, less the page's margins

FAULTS = r"""() => {
  const faults = [], width = document.documentElement.clientWidth;
  for (const each of document.querySelectorAll("html, body *:not(svg *)"))
    if (each.clientWidth && each.scrollWidth > each.clientWidth + 1)
      faults.push(`overflows: ${each.tagName} ${each.textContent.slice(0, 60)}`);
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = texts.nextNode()); ) {
    const range = document.createRange(), text = node.data.trim();
    range.selectNode(node);
    const lines = [...range.getClientRects()], chart = node.parentElement.closest("svg");
    const frame = chart ? chart.getBoundingClientRect() : {left: 0, right: width};
    if (lines.some(line => line.left < frame.left - 1 || line.right > frame.right + 1))
      faults.push(`cut off: ${text}`);
    if (lines.length > 1 && /^[-\d.,%]{1,20}$/.test(text)) faults.push(`number broken: ${text}`);
    if (lines.length > 2 && text.length / lines.length < 5) faults.push(`squeezed: ${text}`);
  }
  return faults;
}"""


@pytest.fixture(scope="module")
def pages(client, tmp_path_factory):
    """Reports on a run with much of everything, on 100 classes, and on a wide search."""
    folder, random = tmp_path_factory.mktemp("pages"), np.random.default_rng(0)
    names = [LONG.format(7), LONG.format(30), HOSTILE]
    frame = pd.DataFrame(random.normal(size=(8_000, 3)), columns=names)
    frame["region"] = [f"WAREHOUSE_REGION_NUMBER_{at % 60}" for at in range(len(frame))]
    frame["y"] = frame[HOSTILE] + random.normal(size=len(frame)) > 0
    source = folder / ("a_very_long_folder_name_" * 6) / "rows.parquet"
    source.parent.mkdir()
    frame.to_parquet(source)
    where = {"client": client, "workers": 1, "store": folder / "store", "progress": False}
    many = ["auc", "aucpr", "logloss", "error", "error@0.25", "rmse", "mae", "ks", "gini", "brier"]
    review = {"purpose": HOSTILE, "owner": "Credit risk", "limitations": LONG, "by": ["region"]}
    wide = orchestrator.train(
        source,
        "y",
        workflow={"review": review},
        params={"eval_metric": many, "max_depth": 3},
        rounds=2,
        validation=0.2,
        holdouts={f"out_of_time_quarter_{at}": frame[at::40] for at in range(5)}
        | {HOSTILE: frame[:50].assign(y=True)},
        tags={LONG.format(1) * 2: "a value of several words"},
        **where,
    )
    small = frame[:1_000].drop(columns="region")
    classes = small.assign(y=[f"{LONG.format(at % 100)}" for at in range(len(small))])
    space = {name: {"low": 0.1, "high": 0.9} for name in ("eta", "gamma", "alpha", "lambda")}
    space |= {name: {"low": 0.5, "high": 0.9} for name in ("subsample", "min_child_weight")}
    space |= {
        "max_delta_step": {"low": 0.5, "high": 0.9},
        "grow_policy": ["depthwise", "lossguide"],
    }
    subjects = {
        "wide": wide,
        "classes": orchestrator.train(classes, "y", rounds=1, params={"max_depth": 2}, **where),
        "search": orchestrator.search(
            small, "y", space=space, trials=2, rounds=1, validation=0.2, **where
        ),
    }
    for name, subject in subjects.items():
        out, validate = folder / f"{name}.html", name != "search"
        assert orchestrator.report(subject, out, validate=validate, client=client, workers=1).ok
    return {name: folder / f"{name}.html" for name in subjects}


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def tab(browser):
    opened = browser.new_page()
    yield opened
    opened.close()


@pytest.mark.parametrize("name", ["wide", "classes", "search"])
def test_nothing_is_cut_off_or_squeezed(pages, tab, name):
    tab.goto(pages[name].as_uri())
    tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for media, width in (("screen", PHONE), ("screen", 1280), ("print", A4)):
        tab.emulate_media(media=media)
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate(FAULTS) == [], (media, width)


def squashed(text):
    return re.sub(r"\s", "", unicodedata.normalize("NFKC", text))


def test_every_cell_and_every_fold_reaches_the_paper(pages, tab):
    tab.goto(pages["search"].as_uri())
    folds = tab.locator(".folded")
    assert not folds.first.is_visible()
    sheets = pypdf.PdfReader(io.BytesIO(tab.pdf(format="A4"))).pages
    printed = "".join(re.sub(r"\d+ / \d+\s*", "", sheet.extract_text()) for sheet in sheets)
    wanted = tab.locator("th, td, dd, pre, .folded").all_text_contents()
    assert len(wanted) > 50
    assert [text for text in wanted if squashed(text) not in squashed(printed)] == []
    tab.locator("summary").first.click()
    assert folds.first.is_visible()


def test_a_crowded_page_is_small_and_inert_and_leads_with_what_decides(pages, tab):
    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.goto(pages["wide"].as_uri())
    assert asked == [pages["wide"].as_uri()]
    assert tab.locator("img, script, link, iframe").count() == 0
    assert tab.title() == "Model of y"
    assert pages["wide"].stat().st_size < 1_000_000
    ids = tab.evaluate("[...document.querySelectorAll('[id]')].map(each => each.id)")
    assert len(set(ids)) == len(ids)
    tops = [
        tab.locator(part).first.bounding_box()["y"] for part in (".warnings", ".scope", ".tile")
    ]
    assert tops == sorted(tops)
    assert tops[-1] < 600
    assert "which is a leak" in tab.locator(".warnings li").first.inner_text()
    tab.set_viewport_size({"width": 390, "height": 664})
    box = tab.locator(".warnings").bounding_box()
    assert box["y"] + box["height"] < 664
    assert tab.locator("#warnings li").count() > tab.locator(".warnings li").count()
    assert HOSTILE in tab.locator(".claims", has_text="Credit risk").inner_text()
    assert tab.locator("#lineage td", has_text="8,000").is_visible()


def contrast(element):
    """The WCAG ratio of the lightest and the darkest pixel that are painted for an element."""
    pixels = np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("RGB")) / 255
    linear = np.where(pixels <= 0.04045, pixels / 12.92, ((pixels + 0.055) / 1.055) ** 2.4)
    luminance = linear @ [0.2126, 0.7152, 0.0722]
    return (luminance.max() + 0.05) / (luminance.min() + 0.05)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_labels_stand_out_in_both_themes(pages, browser, scheme):
    tab = browser.new_page(color_scheme=scheme, device_scale_factor=3)
    tab.goto(pages["search"].as_uri())
    for label in ("dt", "figcaption", "svg text >> nth=1", "nav a"):
        assert contrast(tab.locator(label).first) > 4.5, label
    # A chart also stands alone, on the ground of JupyterLab's theme.
    ground = "#fff" if scheme == "light" else "#111"
    tab.set_content(f'<body style="background:{ground}">{plots.importance({"age": 1.0}, 1)}')
    assert contrast(tab.locator("text:text('age')")) > 4.5
    tab.close()
