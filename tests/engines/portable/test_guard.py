"""The guard against blow-ups: what it repairs, what it stops, and what it leaves alone."""

import json
import re

import numpy as np
import pytest
import xgboost
from sklearn.metrics import mean_gamma_deviance

import orchestrator
from orchestrator.engines.history import flagged_rounds
from orchestrator.engines.portable.guard import MAX_RETAKES
from orchestrator.errors import DivergedError, EngineFault
from orchestrator.events import Notice, RoundDone
from orchestrator.model.forest import Forest
from orchestrator.records.manifest import Round
from tests.clusters import command, model_bytes, notices
from tests.engines import blow_ups, public_data, stock
from tests.generated import FEATURES, shuffled, table

pytestmark = pytest.mark.exactness


@pytest.fixture(scope="module")
def stated():
    """The rows to train on and those to hold out."""
    return blow_ups.table(blow_ups.ROWS), blow_ups.table(blow_ups.HELD_OUT, seed=1)


@pytest.fixture(scope="module")
def frame():
    return table(2_000)


def trees_of(run):
    return [entry.digest for entry in run.manifest.result.history]


@pytest.mark.parametrize("case", blow_ups.CASES)
def test_a_repaired_model_is_as_good_as_one_with_capped_leaves(case, stated, train):
    (frame, held), (label, params) = stated, blow_ups.CASES[case]
    run = train(frame, label, features=blow_ups.FEATURES, params=params, rounds=blow_ups.ROUNDS)
    plain, capped = (
        blow_ups.loss(blow_ups.stock(frame, label, params | cap), held, label)
        for cap in ({}, {"max_delta_step": 1})
    )
    assert not plain < 2 * capped
    assert blow_ups.loss(run.booster, held, label) <= 1.05 * capped
    assert 1 <= len(run.manifest.result.repairs) <= 5
    assert run.manifest.result.model.rounds == blow_ups.ROUNDS


def test_bike_sharing_with_gamma_is_repaired(real_data, train):
    """With `-s`, this prints the losses."""
    frame, held = public_data.split(public_data.read(real_data, "bike-sharing"))
    params, features = {"objective": "reg:gamma"}, held.drop(columns="y")
    run = train(frame, "y", params=params, rounds=60)
    matrix = xgboost.DMatrix(frame.drop(columns="y"), frame["y"], nthread=1)
    stocks = [stock.train(params | {"max_delta_step": cap}, matrix, 60) for cap in (0, 1)]
    losses = {
        rounds: [
            mean_gamma_deviance(held["y"], booster[:rounds].inplace_predict(features))
            for booster in (*stocks, run.booster)
        ]
        for rounds in (20, 60)
    }
    halvings = {repair.round: repair.retakes for repair in run.manifest.result.repairs}
    print(f"stock, capped and repaired, by rounds: {losses}; halvings by round {halvings}")
    assert 0 in halvings
    assert run.history["train_gamma-deviance"].is_monotonic_decreasing
    plain, _, repaired = losses[20]  # stock takes about 40 rounds to work off its first tree
    assert repaired < plain / 2


def assert_untouched(train, *arguments, **options):
    guarded, unguarded = (train(*arguments, **options, guard=mode) for mode in ("repair", "off"))
    assert not unguarded.cached
    assert guarded.manifest.result.repairs == []
    assert guarded.manifest.result.flagged_rounds == []
    assert trees_of(guarded) == trees_of(unguarded)
    return guarded


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:tweedie"])
def test_labels_near_1e9_do_not_trip_it(objective, frame, train):
    frame = frame.assign(value=(1e9 + 40 * frame["value"]).astype("float32"))
    params = {"objective": objective}
    assert_untouched(train, frame, "value", features=FEATURES, params=params, rounds=15)


def test_a_subsample_of_three_tenths_does_not_trip_it(frame, train):
    params = {"subsample": 0.3, "eta": 0.6}
    run = assert_untouched(train, frame, "value", features=FEATURES, params=params, rounds=20)
    loss = run.history["train_rmse"] ** 2
    assert (loss > 1.001 * loss.shift()).any()  # the rule, taken over all rows, would have tripped


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:gamma"])
def test_going_on_long_after_a_perfect_fit_does_not_trip_it(objective, frame, train):
    frame = frame[:300].assign(y=lambda rows: (rows["steps"] + 1) / 9)
    params = {"objective": objective, "eta": 0.8, "eval_metric": "mae"}
    run = assert_untouched(train, frame, "y", features=["steps", "x"], params=params, rounds=60)
    assert run.history["train_mae"][30] < 1e-4


@pytest.mark.parametrize(
    ("name", "objective"),
    [
        ("covertype", "multi:softprob"),
        ("bank-marketing", "binary:logistic"),
        ("bike-sharing", "count:poisson"),
        ("bike-sharing", "reg:tweedie"),
        ("california-housing", "reg:squarederror"),
        ("california-housing", "reg:gamma"),
    ],
)
def test_healthy_runs_on_public_data_do_not_trip_it(name, objective, real_data, train):
    frame = public_data.read(real_data, name)
    assert_untouched(train, frame, "y", params={"objective": objective}, rounds=60)


LATE = {
    "label": "yes",
    "features": FEATURES,
    "params": {
        "objective": "binary:logistic",
        "eta": 1.9,
        "lambda": 0,
        "max_depth": 3,
        "subsample": 0.8,
        "colsample_bynode": 0.7,
    },
    "validation": 0.2,
    "rounds": 12,
}
"""Its first rounds are sound, and then it overshoots."""
AT_ONCE = {
    "label": "cost",
    "features": blow_ups.FEATURES,
    "params": blow_ups.CASES["heavy-tailed costs"][1],
    "rounds": 5,
}


@pytest.fixture(scope="module")
def costs():
    return blow_ups.table(20_000)


@pytest.fixture(scope="module")
def repaired(frame, client, tmp_path_factory):
    """The run `LATE` with repairs, and its events."""
    events, store = [], tmp_path_factory.mktemp("repaired")
    where = {"client": client, "workers": 1, "store": store, "progress": events.append}
    return orchestrator.train(frame, **LATE, **where), events


def test_each_repair_is_shown_when_it_happens_and_is_recorded(repaired):
    run, events = repaired
    repairs = run.manifest.result.repairs
    shown = [event for event in events if isinstance(event, Notice | RoundDone)]
    assert len(repairs) >= 2
    for repair in repairs:
        assert repair.eta == 1.9 / 2**repair.retakes < 1.9
        old, new = re.fullmatch(r"the .* rose from (\S+) to (\S+)", repair.reason).groups()
        assert float(new) > 1.001 * float(old)
        text = f"Repaired round {repair.round} with eta={repair.eta:g}: {repair.reason}."
        assert shown[shown.index(Notice(text)) + 1].round == repair.round
    assert sum(text.startswith("Repaired") for text in notices(events)) == len(repairs)
    assert [entry["round"] for entry in run.summary()["repairs"]] == [r.round for r in repairs]


def test_off_keeps_the_tree_that_a_repair_shrinks(repaired, frame, train):
    run, _ = repaired
    first = run.manifest.result.repairs[0]
    off = train(frame, **LATE, guard="off")
    assert off.manifest.result.repairs == []
    assert trees_of(off)[: first.round] == trees_of(run)[: first.round] != []
    (kept,), (shrunk,) = (Forest.of(r.booster).rounds[first.round] for r in (off, run))
    np.testing.assert_array_equal(kept.feature, shrunk.feature)
    np.testing.assert_array_equal(
        kept.values[kept.leaves], shrunk.values[shrunk.leaves] * 2**first.retakes
    )


def test_repairs_are_the_same_on_three_ranks(repaired, frame, train, tmp_path):
    one, three = repaired[0], train(shuffled(frame), **LATE, workers=3)
    assert len(three.manifest.provenance.ranks) == 3
    assert three.manifest.result == one.manifest.result
    assert model_bytes(three, tmp_path) == model_bytes(one, tmp_path)


def test_replay_repeats_repairs_from_round_zero_on(costs, train, replay, events, tmp_path):
    run = train(costs, **AT_ONCE)
    assert run.manifest.result.repairs[0].round == 0
    said = notices(events)
    events.clear()
    verdict = replay(run, workers=3, out=tmp_path / "again")
    assert (verdict.identical, verdict.ranks) == (True, 3)
    assert orchestrator.load(tmp_path / "again").manifest.result == run.manifest.result
    assert notices(events) == [text for text in said if text.startswith("Repaired")]


def test_a_run_resumed_before_or_after_a_repair_equals_one_from_scratch(repaired, frame, train):
    whole = repaired[0].manifest.result
    first = whole.repairs[0].round
    # The last one is cut from the longest checkpoint, which holds repairs that it must drop.
    steps = [(first, None), (first + 1, first), (LATE["rounds"], first + 1), (first + 2, first + 2)]
    for rounds, resumed_from in steps:
        run = train(frame, **LATE | {"rounds": rounds})
        result = run.manifest.result
        assert run.manifest.provenance.resumed_from == resumed_from
        assert result.history == whole.history[:rounds]
        assert result.repairs == [repair for repair in whole.repairs if repair.round < rounds]
        assert (result.model == whole.model) == (rounds == LATE["rounds"])


def test_stop_explains_itself_and_keeps_the_last_sound_model(
    repaired, frame, train, replay, tmp_path
):
    run, _ = repaired
    first = run.manifest.result.repairs[0]
    with pytest.raises(DivergedError) as caught:
        train(frame, **LATE, guard="stop", workers=2, out=tmp_path / "out")
    assert not isinstance(caught.value, EngineFault)

    (tree,) = Forest.of(run.booster).rounds[first.round]
    leaf, _ = tree.worst_leaf
    categories = run.booster.get_categories(export_to_arrow=True).to_arrow()
    words = [[] if words is None else words.to_pylist() for _, words in categories]
    assert str(caught.value) == (
        f"Training diverged in round {first.round}: {first.reason}; tree 0 has a leaf of value "
        f"{tree.values[leaf, 0] * 2**first.retakes:.6g} and hessian {tree.cover[leaf]:.6g} at "
        f"{tree.describe_path(leaf, FEATURES, words)}. Try max_delta_step=1, eta below 1.9, "
        'lambda above 0, min_child_weight above 1 or guard="repair". '
        f"The model of the {first.round} sound round(s) is in {tmp_path}/out/last-sound."
    )
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["last-sound"]
    kept, sound = orchestrator.load(tmp_path / "out/last-sound"), caught.value.last_sound
    assert sound.manifest == kept.manifest
    assert sound.booster.num_boosted_rounds() == first.round
    assert trees_of(kept) == trees_of(run)[: first.round]
    assert replay(tmp_path / "out/last-sound/manifest.json").identical


def test_the_command_line_exits_with_1_and_no_traceback(frame, client, store, tmp_path):
    frame.to_parquet(tmp_path / "rows.parquet")
    data = {"path": "rows.parquet", "label": "yes", "features": FEATURES}
    workflow = {"data": data, "params": LATE["params"], "rounds": 12, "guard": "stop"}
    (tmp_path / "late.yaml").write_text(json.dumps(workflow))
    where = ["--scheduler", client.scheduler.address, "--workers", 1, "--store", store]
    done = command("train", tmp_path / "late.yaml", "--out", tmp_path / "out", *where)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("Error: Training diverged in round")
    assert "Traceback" not in done.stderr
    assert (tmp_path / "out/last-sound/model.ubj").exists()


def test_a_stop_in_round_zero_keeps_nothing_and_names_the_class(frame, train, tmp_path):
    params = {"objective": "multi:softprob", "eta": 30, "max_delta_step": 1}
    with pytest.raises(DivergedError) as caught:
        train(frame, "kind", features=FEATURES, params=params, guard="stop", out=tmp_path / "out")
    assert re.match(r'Training diverged in round 0: .* tree \d \(class "\w+"\)', str(caught.value))
    assert "Try max_delta_step=0.5," in str(caught.value)
    assert str(caught.value).endswith("No round was sound, so no model is kept.")
    assert caught.value.last_sound is None
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize(
    ("eta", "reason"), [(1e12, "the training deviance rose"), (3e38, "a leaf is not finite")]
)
def test_a_repair_that_cannot_succeed_stops(eta, reason, frame, train):
    with pytest.raises(DivergedError) as caught:
        train(frame, "value", features=FEATURES, params={"eta": eta, "max_depth": 4})
    assert not isinstance(caught.value, EngineFault)
    assert f"round 0: {reason}" in str(caught.value)
    assert f"even with eta halved {MAX_RETAKES} times" in str(caught.value)
    assert 'guard="repair"' not in str(caught.value)


def test_a_huge_leaf_is_flagged_though_the_loss_fell(frame, train, events):
    """One row of little weight is far off, and only gets a leaf once the rest is explained."""
    frame = frame.assign(y=100.0 * frame["steps"], weight=1.0, lone=0)
    frame.loc[100, ["y", "weight", "lone"]] = 1e4, 1e-4, 1
    params = {"lambda": 0, "min_child_weight": 0, "max_depth": 1, "eta": 1}
    run = train(frame, "y", features=["steps", "lone"], weight="weight", params=params, rounds=25)
    largest = [trees[0].worst_leaf[1] for trees in Forest.of(run.booster).rounds]
    assert run.history["largest_leaf"].tolist() == largest
    (round,) = run.manifest.result.flagged_rounds
    assert round == np.argmax(largest) > 0
    assert run.history["train_rmse"][round] < run.history["train_rmse"][round - 1]
    assert run.manifest.result.repairs == []
    assert any(text.startswith(f"Round(s) {round} have a leaf") for text in notices(events))


@pytest.mark.parametrize(
    ("sizes", "flagged"),
    [
        ([5], []),
        ([0.5**round for round in range(30)], []),
        ([1, 1, 1, 0, 0, 0, 0, 0, 0], []),
        ([1, 1, 1, 9, 1, 1], []),
        ([1, 1, 1, 11, 1, 1], [3]),
        ([1, 1, 1, 50, 50, 1, 1, 1], [3, 4]),
        ([800, 1, 1, 1], [0]),
        ([1, 1, 1, 800], [3]),
        ([1, None, 1], [1]),
    ],
    ids=str,
)
def test_flagged_rounds(sizes, flagged):
    history = [Round(digest="0" * 64, metrics={}, largest_leaf=size) for size in sizes]
    assert flagged_rounds(history) == flagged


OVERFLOWING = AT_ONCE | ({"params": {"eta": 1e30}} if stock.NEW_HESSIANS else {})
"""Stock XGBoost's second round has a leaf that is not finite. In 3.5, gamma has none."""


def test_a_pinned_run_stops_at_a_leaf_that_is_not_finite(costs, train, replay):
    with pytest.raises(DivergedError, match=r"round \d: a leaf is not finite") as caught:
        train(costs, **OVERFLOWING, guarantee="pinned", workers=2)
    assert 'guard="repair"' not in str(caught.value)
    sound = caught.value.last_sound
    assert sound.manifest.result.inputs.recipe.guard == "stop"
    assert np.isfinite(sound.history["largest_leaf"]).all()
    assert replay(sound).identical


def test_with_the_guard_off_a_pinned_run_goes_on_and_is_flagged(costs, train):
    result = train(costs, **OVERFLOWING, guarantee="pinned", guard="off").manifest.result
    assert result.model.rounds == 5
    assert result.flagged_rounds == ([1, 2] if stock.NEW_HESSIANS else [1, 2, 3, 4])
