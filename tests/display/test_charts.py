"""Charts: where their points land, what they do with names, and what they leave alone."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from orchestrator.display import charts, labels, plots, text
from orchestrator.display.charts import Axis, Series, canvas
from tests.generated import table


def texts(chart):
    return [each.text for each in ElementTree.fromstring(chart).findall(".//{*}text")]


def first_line(chart):
    """The points of the first series, or none if it is empty."""
    for path in ElementTree.fromstring(chart).findall(".//{*}path"):
        if f"stroke:{canvas.COLOURS[0]}" in path.get("style", "") and path.get("d"):
            return [tuple(map(float, p)) for p in re.findall(r"[ML] (\S+) (\S+)", path.get("d"))]
    return []


@settings(max_examples=15, deadline=None)
@given(st.lists(st.none() | st.floats(), max_size=6), st.booleans())
@example([1.7e308, -1.7e308, 5e-324], False)
@example([1.7e308, 0.0, 5e-324], True)
@example([1.0, 1.0 + 2e-16], True)
@example([None], True)
@pytest.mark.thorough
def test_any_history_is_drawn_inside_its_chart(values, logarithmic):
    chart = charts.lines("loss", {"train": values}, logarithmic=logarithmic)
    _, _, width, height = map(float, ElementTree.fromstring(chart).get("viewBox").split())
    points = first_line(chart)
    assert points or not any(value and 0 < value < 1e308 for value in values)
    assert all(0 < x < width and 0 < y < height for x, y in points)


def test_a_point_lands_at_its_ticks():
    chart = charts.plot("t", Axis(), Axis(kind="share"), [Series("", [0, 4, 10], [0, 0.8, 1])])
    at = {each.text: each for each in ElementTree.fromstring(chart).findall(".//{*}text")}
    x, y = first_line(chart)[1]
    assert x == pytest.approx(float(at["4"].get("x")), abs=0.1)
    assert y == pytest.approx(float(at["80%"].get("y")) - canvas.FONT / 3, abs=1.5)


@pytest.mark.parametrize(
    ("kind", "low", "high"), [("share", 0, 0.97), ("log", 1e-4, 9.5e4), ("date", 20_010, 20_395)]
)
def test_the_outermost_ticks_stay_inside_the_chart(kind, low, high):
    line = charts.plot("t", Axis(kind=kind), Axis(), [Series("", [low, high], [0, 1])])
    dots = charts.rows("t", ["long" * 9], [charts.Values("", [high])], Axis("", kind, [low]))
    for chart in (line, dots):
        drawn = ElementTree.fromstring(chart).findall(".//{*}text")
        ticks = [each for each in drawn if "text-anchor:middle" in each.get("style")]
        assert ticks
        for tick in ticks:
            half = labels.width(tick.text) * canvas.FONT / 2
            assert half < float(tick.get("x")) < canvas.WIDTH - half


def test_a_long_history_keeps_its_spike():
    points = first_line(charts.lines("loss", {"train": [1.0] * 7_777 + [9.0, 1.0]}))
    assert len(points) <= 800
    assert len({y for _, y in points}) == 2


def test_names_are_drawn_as_they_are_written():
    names = ["$x^2$", r"$\broken{$", "顧客の年齢", "<b>&amp;", "_hidden", "url(#a) 1.23456"]
    assert set(names) <= set(texts(charts.lines(names[1], {name: [1, 2] for name in names})))
    assert set(names) <= set(texts(plots.importance(dict.fromkeys(names, 0.1), 20)))
    assert r"a\x00\nb" in texts(plots.importance({"a\0\nb": 1.0}, 20))


def test_long_names_are_drawn_whole():
    names = [f"customer_transactions_rolling_mean_over_{n}_days_by_merchant_type" for n in (7, 30)]
    drawn = "".join(texts(plots.importance(dict.fromkeys(names, 0.5), 20)))
    assert all(name in drawn for name in names)


@given(st.lists(st.text("ab…\n", max_size=3), unique=True), st.integers(0, 99), st.integers(0, 99))
def test_shortened_names_stay_different(middles, before, after):
    short = labels.told_apart([f"{'x' * before}{m}{'y' * after}" for m in middles], 20)
    assert len(set(short)) == len(middles)
    assert all(labels.width(name) < 24 for name in short)


def test_a_shortened_name_keeps_the_part_that_differs():
    short = labels.told_apart([f"{'x' * 90}_{days}d_{'y' * 90}" for days in (7, 30)], 20)
    assert ["_7d_" in short[0], "_30d_" in short[1]] == [True, True]


def test_a_chart_neither_takes_nor_changes_the_users_settings():
    def draw():
        return charts.lines("loss", {"train": [0.5], "validation": [3, 2, 1]})

    plain = draw()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "svg.fonttype": "path"}):
        before = repr(matplotlib.rcParams.copy())
        assert draw() == plain
        assert repr(matplotlib.rcParams.copy()) == before
    assert re.findall(r"\w+://[^\"]*|<metadata|<style", plain) == ["http://www.w3.org/2000/svg"]


def test_charts_side_by_side_share_no_id():
    both = charts.stacked([charts.lines(title, {"train": [0.5]}) for title in "ab"]).svg
    ids = re.findall(r' id="([^"]+)"', both)
    assert len(set(ids)) == len(ids) >= 2
    assert set(re.findall(r'(?:href="|url\()#([^")]+)', both)) == set(ids)


@pytest.mark.thorough
def test_only_drawing_loads_matplotlib_and_nothing_loads_pyplot():
    program = """
import sys, orchestrator, orchestrator.cli
from orchestrator.display import notebook_progress, plots
orchestrator.train, orchestrator.predict, orchestrator.report, orchestrator.search
assert "matplotlib" not in sys.modules
plots.importance({"x": 1.0}, 1)
assert "matplotlib" in sys.modules and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.thorough
def test_a_backend_that_jupyter_passed_on_does_not_stop_a_report(train, tmp_path):
    train(table(200), "value", features=["x"], rounds=1).save(tmp_path)
    line = [
        sys.executable,
        "-m",
        "orchestrator",
        "report",
        tmp_path,
        "--no-validate",
        "--out",
        tmp_path / "r.html",
    ]
    subprocess.run(
        line, env=os.environ | {"MPLBACKEND": "module://ipympl.backend_nbagg"}, check=True
    )
    assert "<svg" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("listed", "shown"),
    [
        ([10, 2, 6.5], ["2", "6.5", "10"]),
        ([0.1, "1e-3", 1, 0.01], ["1e-3", "0.01", "0.1", "1"]),
        (["b", 8, None, "a", -4, True], ["-4", "8", "b", "null", "a", "true"]),
    ],
)
def test_a_search_plots_listed_numbers_in_their_order(listed, shown):
    trials = [SimpleNamespace(params={"p": v}, value=0.5, state="complete") for v in listed]
    search = SimpleNamespace(space={"p": listed}, metric="rmse")
    _, chart = plots.trial_charts(SimpleNamespace(search=search, trials=trials, best=0))
    assert texts(chart)[: len(shown)] == shown
    root = ElementTree.fromstring(chart)
    dots = [g for g in root.findall(".//{*}g") if g.findtext("{*}title", "").startswith("Trial")]
    places = {g.findtext("{*}title"): float(g.find(".//{*}use").get("x")) for g in dots}
    order = [listed[int(tip.split()[1].rstrip(":"))] for tip in sorted(places, key=places.get)]
    assert list(map(text.value, order)) == shown
