"""A forger who recomputes every hash."""

import json

from orchestrator.records.base import sha256
from orchestrator.records.manifest import Manifest
from orchestrator.runs.bundle import Bundle
from orchestrator.trees import model_file
from orchestrator.trees.forest import Forest


def resealed(manifest, **changes):
    result = manifest.result.model_copy(update=changes)
    result = result.model_copy(update={"run": result.inputs.run_id})
    return Manifest.seal(result, manifest.provenance)


def with_an_altered_leaf(run, round):
    document = json.loads(run.booster.save_raw("json"))
    model = document["learner"]["gradient_booster"]["model"]
    tree = model["trees"][model["iteration_indptr"][round]]
    tree["split_conditions"][tree["left_children"].index(-1)] *= 1.0001
    booster, result = model_file.load(json.dumps(document).encode()), run.manifest.result
    content, forest = bytes(booster.save_raw("ubj")), Forest.of(booster)
    schema, categories = result.inputs.dataset.layout, model_file.categories_of(booster)
    digests = forest.digests(forest.origin(schema, categories, result.model.classes))
    history = [
        entry.model_copy(update={"digest": digest})
        for entry, digest in zip(result.history, digests, strict=True)
    ]
    facts = result.model.model_copy(update={"digest": digests[-1], "sha256": sha256(content)})
    return Bundle(resealed(run.manifest, history=history, model=facts), content)
