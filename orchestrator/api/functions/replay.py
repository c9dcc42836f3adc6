"""`replay` and `audit`: training a recorded run again, whole or a few rounds of it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, Unpack

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.options import ReplayOptions, Table
from orchestrator.api.arguments.replays import recorded_run_request
from orchestrator.api.recorded import Recorded, open_recorded, open_run_or_experiment
from orchestrator.errors import InputError
from orchestrator.events import Listener
from orchestrator.records.locations import Location
from orchestrator.replaying.recorded_packages import under_recorded_packages
from orchestrator.replaying.replay import replay as replay_run
from orchestrator.results.verdicts import Audit, Replay
from orchestrator.runs.experiments import UnverifiedExperiment, run_of
from orchestrator.tuning.replaying import replay_experiment


@documented
def replay(
    manifest: Recorded,
    data: Table = None,
    *,
    store: Location | None = None,
    out: Location | None = None,
    parents: bool = True,
    recorded_packages: bool = False,
    progress: bool | Listener = True,
    **options: Unpack[ReplayOptions],
) -> Replay:
    """Train a recorded run again, or every run of a search or a `cv`. Stop at a difference.

    The rows come from the store, unless `data` is given. An objective or a metric of the user's
    runs only if it is passed in, or with `allow_code`. A recorded query needs `allow_code` too.
    The metrics of a holdout that is neither stored nor given are listed under `not_checked`.

    Parameters
    ----------
    out
        A folder or URL to save the retrained run in. A run that differs is then trained to its
        end, so that `diff` can compare it with the record.
    parents
        Whether to first replay the earlier runs that this one continues.
    recorded_packages
        Whether to replay each run under its recorded Python and packages, on a local cluster. The
        environment is built with uv, and kept. Tables must then be given by their paths.
    """
    recorded = open_run_or_experiment(manifest, store)
    if isinstance(recorded, UnverifiedExperiment):
        again: Callable[..., Replay] = partial(replay_experiment, recorded)
    else:
        again = partial(replay_run, recorded)
    with recorded_run_request(run_of(recorded), data, store, progress, options) as request:
        if not recorded_packages:
            return again(request, out, parents)
        if options.get("client") is not None or options.get("scheduler") is not None:
            raise InputError(
                "The recorded packages are installed on this machine alone, so they cannot be used "
                "with a client or a scheduler."
            )
        with under_recorded_packages(request) as replayer:
            return again(request, out, parents, replayer)


@documented
def audit(
    manifest: Recorded,
    data: Table = None,
    *,
    rounds: Sequence[int] | Literal["all"] | None = None,
    sample: int | None = None,
    independent: bool = False,
    store: Location | None = None,
    progress: bool | Listener = True,
    **options: Unpack[ReplayOptions],
) -> Audit:
    """Check rounds of a portable run, each from the recorded trees before it.

    Parameters
    ----------
    rounds
        The rounds to check, counted from 0, or "all".
    sample
        How many rounds to draw at random instead. The default is 3.
    independent
        Whether to prove the trees from the rows, and not have XGBoost grow them again. That works
        for a run of any XGBoost version or device, and needs no GPU.
    """
    from orchestrator.auditing import audit as auditing  # a replay does not wait for its kernels

    opened = open_recorded(manifest, store)
    with recorded_run_request(opened, data, store, progress, options) as request:
        return auditing.audit(opened, request, rounds, sample, independent)
