import secrets
from functools import cache

import pytest

import orchestrator
from tests.clusters import model_bytes
from tests.generated import FEATURES, SAMPLED, table, write
from tests.hosts import laptop
from tests.hosts.site import FEW_ROWS, running_site

ROUNDS = 16


@pytest.fixture(scope="package")
def _site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    with running_site(folder) as site:
        for file in write(table(), folder / "rows", files=3).iterdir():
            site.call(laptop.write, f"s3://bucket/rows/{file.name}", file.read_bytes())
        site.call(laptop.write, FEW_ROWS, table(300).to_csv(index=False).encode())
        yield site


@pytest.fixture
def site(_site):
    """Shared, so a test mends what it breaks. Lost workers are replaced here."""
    _site.fill()
    return _site


@pytest.fixture
def place():
    """A prefix in the bucket for this test's store and output."""
    return f"s3://bucket/{secrets.token_hex(4)}"


@pytest.fixture
def training(place):
    """The arguments of the command that trains what `on_one_machine` does."""

    def arguments(engine="portable", source="s3://bucket/rows"):
        return [
            *("train", source, "--label", "value", "--rounds", ROUNDS, "--quiet", "--threads", 1),
            *("--set", f"data.features={FEATURES}", "--set", f"guarantee={engine}"),
            *(part for name, value in SAMPLED.items() for part in ("--param", f"{name}={value}")),
            *("--set", "validation.fraction=0.2"),
            *("--store", f"{place}/store", "--out", f"{place}/out"),
        ]

    return arguments


@pytest.fixture(scope="package")
def on_one_machine(client, tmp_path_factory):
    """By engine, the model's digest and its file."""

    @cache
    def trained(engine):
        folder = tmp_path_factory.mktemp(engine)
        run = orchestrator.train(
            *(table(), "value"),
            features=FEATURES,
            params=SAMPLED,
            rounds=ROUNDS,
            validation=0.2,
            guarantee=engine,
            workers=3 if engine == "pinned" else 1,
            threads=1,
            client=client,
            store=folder / "store",
            progress=False,
        )
        return run.digest, model_bytes(run, folder / "out")

    return trained
