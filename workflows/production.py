"""From a search to a model in production, and on to drift and an erasure.

    python workflows/fetch_flights.py
    openssl genpkey -algorithm ed25519 -out private.pem
    python workflows/production.py private.pem

Signing needs the `sign` extra. It writes to out/production. Remove that before another run, since
its store refuses a table with the erased flight.
"""

import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import orchestrator

ERASED = "AA1141-0101"


def run(workflows: Path, out: Path, key: Path, **cluster: Any) -> SimpleNamespace:
    """Take all steps. `cluster` may say where, such as `workers=3`, which changes no result."""
    store, december = out / "store", workflows / "data/jfk-december.parquet"

    # Search by forward folds. The winner is trained again on all rows, and calibrated.
    search = orchestrator.search(workflow=workflows / "production.yaml", store=store, **cluster)
    model = search.best
    model.save(out / "model")

    # Sign it, and hand it over without its rows.
    orchestrator.sign(out / "model", key)
    bundle = out / "model.zip"
    orchestrator.export(out / "model", bundle, data=False)

    # Score a later month, with the two leading reasons for each flight.
    served = orchestrator.load(bundle)
    served.predict_to(december, out / "scores", carry=["date"], reasons=2, **cluster)

    # December is colder than most of training. That shows at once, and its cost when labels come.
    drift = served.drift(december, out=out / "drift.html", **cluster)
    validation = served.validate(december, **cluster)

    # Erase one flight from the store, sign the record of that, and train without it.
    erasure = orchestrator.erase(ERASED, store=store, yes=True)
    orchestrator.sign(str(erasure.record), key)
    refitted = orchestrator.refit(out / "model", out=out / "refitted", **cluster)
    return SimpleNamespace(
        search=search,
        model=model,
        drift=drift,
        validation=validation,
        erasure=erasure,
        refitted=refitted,
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    steps = run(Path(__file__).parent, Path("out/production"), Path(sys.argv[1]))
    print(steps.search, steps.model, "In December:", sep="\n\n")
    for shift in (*steps.drift.scores, *steps.drift.features):
        print(f"  {shift.name:<15} PSI {shift.psi:.3f}  {shift.state}")
    print(f"The AUC there is {steps.validation.sets['later'].metrics['auc'].value:.3f}.")
    print(f"\nErased {steps.erasure.rows} row(s). The record is in {steps.erasure.record}.")
    print(steps.refitted)
