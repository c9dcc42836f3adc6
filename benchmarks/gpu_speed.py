"""A large run's time and memory on the GPUs, beside stock XGBoost's. `gpu.py` calls this."""

import json
import math
import sys
import time
from unittest import mock

import orchestrator
from benchmarks import generated
from benchmarks.measure import measure
from orchestrator.engines import memory
from orchestrator.events import RoundDone

PARAMS = {"objective": "binary:logistic", "max_depth": 8, "eta": 0.1}
FILES = 16


class Speed:
    def __init__(self, folder, options):
        self._folder, self._options = folder, options
        generated.write_dense(folder / "rows", options.timed_rows, FILES)
        self._round = math.nan

    def rounds(self, client):
        """Time the rounds of one rank, and check that it takes no more memory than was planned."""
        options, times, used = self._options, [], []
        on_gpu = options.device == "cuda"
        before = client.run(_gpu_bytes_in_use) if on_gpu else {}

        def listen(event):
            if isinstance(event, RoundDone):
                times.append(time.perf_counter())
                if on_gpu and len(times) == options.timed_rounds // 2:
                    now = client.run(_gpu_bytes_in_use)
                    used.extend(now[worker] - before[worker] for worker in now)

        given = {"params": PARAMS, "rounds": options.timed_rounds, "device": options.device}
        given |= {"store": self._folder / "rounds", "client": client, "workers": 1}
        with mock.patch.object(memory, "estimate", wraps=memory.estimate) as estimate:
            orchestrator.train(self._folder / "rows", "label", **given, progress=listen)
        self._round = (times[-1] - times[0]) / (len(times) - 1)
        if on_gpu:
            planned = memory.estimate(estimate.call_args.args[0], on_gpu=True).on(1)
            sizes = f"{max(used) / 1e9:.2f} GB of the GPU, and {planned / 1e9:.2f} GB were planned"
            yield f"the large run took {sizes}", 0 < max(used) <= planned

    def _ours(self, seed, workers):
        """Time a whole process. With no sampling, another seed is another run of the same work."""
        options, folder = self._options, self._folder
        line = [sys.executable, "-m", "orchestrator", "train", folder / "rows", "--label", "label"]
        line += [f"--param={name}={value}" for name, value in (PARAMS | {"seed": seed}).items()]
        line += ["--rounds", options.timed_rounds, "--device", options.device, "--workers", workers]
        line += ["--store", folder / "store", "--out", folder / "out", "--json"]
        found = measure(line + (["--scheduler", options.scheduler] if options.scheduler else []))
        summary = json.loads(found.stdout)
        if summary["cached"] or summary["resumed_from"]:
            raise RuntimeError("The run did not do the work that it stands for.")
        return found.seconds

    def _peer(self, what, *others):
        options = self._options
        params = json.dumps(PARAMS | {"device": options.device})
        line = [sys.executable, "-m", "benchmarks.gpu_peers", what, self._folder / "rows", params]
        return measure([*line, options.timed_rounds, *filter(None, others)])

    def print_table(self, workers):
        """A warm run finds its rows sorted in the store. No other cluster may hold the GPUs."""
        options = self._options
        cold, warm = self._ours(0, workers), self._ours(1, workers)
        print(f"Cold {cold:.1f} s, warm {warm:.1f} s. Now timing stock XGBoost.", flush=True)
        peer = self._peer("xgboost.dask", workers, options.scheduler).seconds
        stock = float(self._peer("round").stdout.split()[-1])
        rows = {
            "Cold": (peer, cold, "s", 1.25),
            "Warm": (peer, warm, "s", 1.0),
            "A round, beside stock XGBoost's": (1e3 * stock, 1e3 * self._round, "ms", 1.2),
        }
        title = f"{options.timed_rows:,} x 28 from Parquet, depth 8, {options.timed_rounds} rounds"
        arrays = "CuPy" if options.device == "cuda" else "NumPy"
        print(f"\n| {title} | `xgboost.dask` on {arrays} | orchestrator | Ratio | Target |")
        print("|---|--:|--:|--:|--:|")
        for name, (theirs, ours, unit, target) in rows.items():
            times = f"{theirs:.1f} {unit} | {ours:.1f} {unit}"
            print(f"| {name} | {times} | {ours / theirs:.2f} | {target} |", flush=True)


def _gpu_bytes_in_use():
    import cupy

    free, total = cupy.cuda.runtime.memGetInfo()
    return total - free
