import pytest

from orchestrator.errors import DamagedError, InputError
from orchestrator.records.base import sha256
from orchestrator.store.store import MARKER, Store
from tests.recovery.stored import MadeUp

RUN, OTHER = MadeUp(), MadeUp((1, 2))


@pytest.fixture(params=["", "memory://"])
def store(request, tmp_path):
    return Store.prepare(f"{request.param}{tmp_path}")


def test_opening_a_store_to_read_writes_nothing(tmp_path):
    assert Store.at(tmp_path / "store").runs() == []
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("marker", "complaint"), [(b'{"format": 2}', "later release"), (b"", "is damaged")]
)
def test_a_store_of_unknown_format_is_refused(store, marker, complaint):
    store.write(MARKER, marker)
    with pytest.raises(InputError, match=complaint):
        Store.prepare(store.location)


def test_a_run_is_known_once_begun_and_finished_once_it_has_a_manifest(store):
    RUN.begin(store)
    assert (store.runs(), store.inputs(RUN.id)) == ([RUN.id], RUN.inputs)
    assert store.finished(RUN.id) is None
    store.put_run(RUN.manifest(), RUN.model)
    assert store.finished(RUN.id) == (RUN.manifest(), RUN.model)
    assert (store.dataset(RUN.dataset.id), store.bins(RUN.bins.id)) == (RUN.dataset, RUN.bins)


def test_the_finished_run_is_the_first_that_was_computed(store):
    computed = RUN.manifest("2026-02")
    for manifest in (RUN.manifest("2026-03"), computed, RUN.manifest("2026-01", computed.digest)):
        store.put_run(manifest, RUN.model)
    assert store.finished(RUN.id)[0] == computed


def test_an_object_under_the_name_of_another_is_refused(store):
    store.put_dataset(OTHER.dataset)
    store.put_bins(OTHER.bins)
    store.begin_run(OTHER.inputs)
    store.put_run(OTHER.manifest(), OTHER.model)
    for name, ours, theirs in [
        ("datasets/{}.json", RUN.dataset.id, OTHER.dataset.id),
        ("bins/{}.json", RUN.bins.id, OTHER.bins.id),
        ("runs/{}/inputs.json", RUN.id, OTHER.id),
        (f"runs/{{}}/{OTHER.manifest().digest}.json", RUN.id, OTHER.id),
    ]:
        store.write(name.format(ours), store.read(name.format(theirs)))
    with pytest.raises(DamagedError, match="does not match its hash"):
        store.dataset(RUN.dataset.id)
    with pytest.raises(DamagedError, match="does not match its hash"):
        store.bins(RUN.bins.id)
    assert (store.inputs(RUN.id), store.manifests(RUN.id)) == (None, [])


@pytest.mark.parametrize("part", ["model", "manifest"])
def test_a_run_with_a_changed_part_is_not_finished(store, part):
    manifest = RUN.manifest()
    store.put_run(manifest, RUN.model)
    if part == "model":
        store.write(f"models/{sha256(RUN.model)}.ubj", RUN.model[:-1])
    else:
        edited = manifest.to_json().replace(b'"ann"', b'"bob"')
        store.write(f"runs/{RUN.id}/{manifest.digest}.json", edited)
    assert store.finished(RUN.id) is None
