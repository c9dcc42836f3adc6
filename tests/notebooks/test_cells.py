"""What a cell is given to show, where that needs no browser."""

import pickle
import re
import signal
import socket
import weakref
from types import SimpleNamespace

import dask.config
import pytest

import orchestrator
from orchestrator import Dashboard, InputError, Notice, Progress, RoundDone
from orchestrator.cluster.connect import announce_dashboard
from orchestrator.cluster.local import start
from orchestrator.display import notebook_progress, progress
from orchestrator.events import EarlierRounds
from orchestrator.results.data import Collection, StoredRun, StoredRuns
from orchestrator.results.verdicts import Verification
from tests.generated import table

pytestmark = pytest.mark.extras


@pytest.fixture
def in_notebook(monkeypatch):
    monkeypatch.setattr(progress, "in_notebook", lambda: True)


@pytest.fixture
def drawn(monkeypatch):
    """The history of each drawing of the live curves."""
    histories = []
    monkeypatch.setattr("IPython.display.display", lambda *_, **__: None)
    monkeypatch.setattr(
        notebook_progress.plots, "curves", lambda seen, **_: histories.append(seen[:]) or []
    )
    return histories


def test_a_resumed_curve_starts_at_round_0_and_a_listener_gets_only_new_rounds(
    train, events, drawn, in_notebook
):
    given = {"data": table(200), "label": "value", "features": ["x"]}
    train(**given, rounds=2)
    events.clear()
    train(**given, rounds=3)
    assert {type(event) for event in events} == {Notice, Progress, RoundDone}
    assert [event.round for event in events if isinstance(event, RoundDone)] == [2]
    run = train(**given, rounds=4, progress=True)
    assert drawn[0] == [entry.metrics for entry in run.manifest.result.history[:3]]


def test_slow_charts_take_a_small_share_of_the_time(drawn, monkeypatch):
    clock = SimpleNamespace(now=1.0, drawing=0.0)

    def draw(*_, **__):
        clock.now, clock.drawing = clock.now + 0.3, clock.drawing + 0.3
        return ["<svg/>"]

    monkeypatch.setattr(notebook_progress.plots, "curves", draw)
    monkeypatch.setattr(notebook_progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    view = notebook_progress.Live(show_progress=True)
    view(EarlierRounds([{"train": {"rmse": 1.0}}], 1000))
    for round in range(1, 1000):
        clock.now += 0.1
        view(RoundDone(round, 1000, {"train": {"rmse": 1.0}}))
    assert 0.03 < clock.drawing / clock.now < 0.06


def test_a_long_log_loses_no_line_hides_no_notice_and_is_not_sent_for_each_round(
    in_notebook, monkeypatch
):
    sent = []
    handle = SimpleNamespace(update=lambda content, **_: sent.append(content))
    monkeypatch.setattr("IPython.display.display", lambda *_, **__: handle)
    clock = SimpleNamespace(now=1.0)
    monkeypatch.setattr(notebook_progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with progress.listening(False) as display, progress.logging_rounds(display, 1) as listener:
        for round in range(2000):
            clock.now += 0.001 if round < 1998 else 60
            listener(RoundDone(round, 2000, {"train": {"rmse": 1.0}}))
            if round % 50 == 49:
                listener(Notice(f"Repaired {round}."))
                assert f"Repaired {round}." in sent[-1]["text/html"]
            elif round == 1998:
                assert "Round 1998:" in sent[-1]["text/html"]
    assert len(sent) < 100
    assert max(len(content["text/html"]) for content in sent[:-1]) < 5000
    for text in sent[-1].values():
        assert re.findall(r"Round (\d+):", text) == list(map(str, range(2000)))
    unfolded = sent[-1]["text/html"].partition("</details>")[2]
    assert "Round 1999:" in unfolded
    assert re.findall(r"Repaired (\d+)", unfolded) == list(map(str, range(49, 2000, 50)))


def test_a_terminal_and_a_listener_get_each_line_of_the_log(train, events, capsys):
    given = {"data": table(200), "label": "value", "features": ["x"], "rounds": 40}
    train(**given, progress=False, verbose_eval=1)
    assert re.findall(r"Round (\d+):", capsys.readouterr().err) == list(map(str, range(40)))
    train(**given, params={"eta": 0.1}, log_every=1)
    assert sum(type(event) is Notice and "Round" in event.text for event in events) == 40


@pytest.mark.parametrize(
    ("stage", "params", "advice"),
    [
        ("Encoding train", {}, "resumes from what the store has kept"),
        ("Training", {}, "resumes from the last checkpoint"),
        ("Training", {"booster": "dart"}, "starts this run at its first round"),
    ],
)
def test_an_interrupt_promises_to_resume_only_where_it_does(
    stage, params, advice, train, in_notebook
):
    def interrupt(event):
        if getattr(event, "stage", None) == stage:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as raised:
        train(table(200), "value", features=["x"], params=params, rounds=2, progress=interrupt)
    assert raised.type is KeyboardInterrupt
    (line,) = raised.value._render_traceback_()
    assert advice in line


def test_an_interrupt_that_lands_in_a_finaliser_still_stops_the_training(train, in_notebook):
    def interrupt(event):
        if event == Progress("Training", 0, 2000):
            weakref.finalize(set(), signal.raise_signal, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as raised:
        train(table(200), "value", features=["x"], rounds=2000, progress=interrupt)
    (line,) = raised.value._render_traceback_()
    assert "resumes from the last checkpoint" in line


def test_an_error_from_a_users_module_brings_its_frames_from_a_worker():
    def loss():
        return 1 / 0

    def ours():
        try:
            loss()
        except ZeroDivisionError:
            raise InputError("It failed.") from None

    with pytest.raises(InputError) as raised:
        ours()
    try:
        raise pickle.loads(pickle.dumps(raised.value.detached()))
    except InputError as error:
        frames, message, _ = error._render_traceback_()
    assert "return 1 / 0" in frames
    assert message == "InputError: It failed."


@pytest.mark.parametrize(
    ("link", "prefix", "template", "expected"),
    [
        ("http://127.0.0.1:81/status", "/user/a/", None, "/user/a/proxy/81/status"),
        ("http://127.0.0.1:81/status", "", None, "http://127.0.0.1:81/status"),
        ("http://dask.example:81/status", "/user/a/", None, "http://dask.example:81/status"),
        ("http://localhost:81/", "/user/a/", "http://localhost:{port}/", "http://localhost:81/"),
    ],
)
def test_only_a_default_local_link_goes_through_the_hub(
    link, prefix, template, expected, events, monkeypatch
):
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", prefix)
    with dask.config.set({"distributed.dashboard.link": template} if template else {}):
        announce_dashboard(SimpleNamespace(dashboard_link=link), events.append)
    assert events == [Dashboard(expected)]


def test_a_dashboards_port_is_given_up_once_another_server_has_it():
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert not start._is_free(port)
    assert start._is_free(port)


def test_a_result_of_any_size_has_a_short_repr(train, store):
    run, many = train(table(200), "value", features=["x"], rounds=1), ["a long text " * 50] * 5000
    failed = Verification(False, "a" * 64, "b" * 64, 1, ["A chunk is missing.", *many], many)
    listed = StoredRuns([StoredRun("c" * 64, None)] * 5000)
    for result in (run, run.plot_history(), failed, listed, Collection(many, 1, True, 0)):
        assert len(repr((result,))) < 500
    assert "ok=False" in repr(failed)
    assert "A chunk is missing." in repr(failed)
    assert isinstance(runs := orchestrator.list_runs(store=store), list)
    assert runs == [runs[0]]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("label", "options", "chart"),
    [
        ("value", {}, "Residuals"),
        ("kind", {}, "ROC"),
        ("grade", {"group": "query", "params": {"objective": "rank:ndcg"}}, "NDCG by cutoff"),
    ],
)
def test_an_assessment_shows_the_few_charts_of_its_task(label, options, chart, train, client):
    run = train(table(400), label, features=["x"], rounds=2, validation=0.3, **options)
    view = run.validate(client=client, workers=1)._repr_html_()
    assert f'alt="{chart}' in view
    assert view.count("<img") <= 4


def test_a_result_that_was_pickled_without_a_newer_field_gets_its_default():
    listed = StoredRun("a", "reg:squarederror")
    del vars(listed)["tags"]
    assert {pickle.loads(pickle.dumps(listed))} == {StoredRun("a", "reg:squarederror")}
