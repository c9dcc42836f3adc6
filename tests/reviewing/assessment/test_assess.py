"""An assessment as the commands give it, and what it makes of a manifest or rows that are wrong."""

import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import orchestrator
from orchestrator import InputError
from orchestrator.display.text import assessment_lines
from orchestrator.runs.bundle import Bundle
from tests.forgery import resealed


@pytest.mark.thorough
def test_a_flattering_manifest_fails_the_report(client, trained, tmp_path):
    run = trained("plain")
    flattered = run.metrics | {"later": {"ks": 0.9}}
    Bundle(resealed(run.manifest, metrics=flattered), bytes(run._bundle.model)).save(tmp_path)
    found = orchestrator.report(tmp_path, tmp_path / "page.html", client=client, workers=1)
    assert not found.ok
    assert found.problems == found.validation.contradictions
    assert found.problems[0].startswith('The manifest records ks 0.9 for "later", but')
    assert found.validation.confirmed == ["train", "validation"]


@pytest.mark.thorough
def test_a_bundle_without_rows_is_assessed_from_the_tables(
    client, trained, assessed, frame, later, tmp_path
):
    zipped, where = tmp_path / "model.zip", {"client": client, "workers": 1}
    orchestrator.export(trained("plain"), zipped, data=False)
    with pytest.raises(InputError, match="Give the data"):
        orchestrator.validate(zipped, **where)
    with pytest.raises(InputError, match="the training rows are not the recorded ones"):
        orchestrator.validate(zipped, data=frame[1:], **where)
    stored, _ = assessed("plain")
    by = list(stored.segments)
    assert (
        orchestrator.validate(zipped, data=frame, holdouts={"later": later}, by=by, **where)
        == stored
    )
    found = orchestrator.validate(zipped, data=frame, **where)
    assert list(found.sets) == ["train", "validation"]
    assert 'Holdout "later" is not in the store, and is left out.' in found.notes
    assert list(found.segments) == ["month", "day"]


@pytest.mark.thorough
def test_the_text_and_the_json_have_the_figures(client, trained, assessed, tmp_path):
    found, _ = assessed("plain")
    auc = found.sets["later"].metrics["auc"]
    line = next(line for line in assessment_lines(found) if line.startswith("auc"))
    assert line.endswith(f"{auc.value:.4g} ({auc.low:.4g} to {auc.high:.4g})")
    page = tmp_path / "page.html"
    verdict = orchestrator.report(
        trained("plain"), page, by=list(found.segments), client=client, workers=1
    )
    assert json.dumps(verdict.summary()["validation"]) == json.dumps(found.summary())
    assert "validation" not in orchestrator.verify(trained("plain")).summary()


def test_a_page_says_truly_why_the_model_was_not_measured(trained, tmp_path):
    zipped, page = tmp_path / "model.zip", tmp_path / "page.html"
    orchestrator.export(trained("plain"), zipped, data=False)
    (problem,) = orchestrator.report(zipped, page).problems
    assert problem.endswith("with data=. To check the rest, use verify with data=False.")
    assert "Its rows are not at hand." in page.read_text()
    assert orchestrator.verify(zipped, data=False).ok

    key = Ed25519PrivateKey.generate().public_key()
    (tmp_path / "key.pem").write_bytes(
        key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    )
    whole = tmp_path / "whole.zip"
    orchestrator.export(trained("plain"), whole)
    assert not orchestrator.report(whole, page, key=tmp_path / "key.pem").ok
    assert "Its files match their hashes, but the check of its signature failed" in page.read_text()
