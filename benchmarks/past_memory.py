"""One Parquet file, four times the workers' memory, to a manifest.

Dask's nanny kills a worker that nears its limit, so the run ends without a restart only if the
limit is kept. The peer is a replay on a worker with no limit: `python -m benchmarks.past_memory`.
"""

import argparse
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

import orchestrator
from benchmarks import generated
from benchmarks.measure import hardware

WIDTH = 400


def write(file, rows):
    blocks = (pa.table(generated.dense(20_000, seed, WIDTH)) for seed in range(rows // 20_000))
    first = next(blocks)
    with pq.ParquetWriter(file, first.schema, use_dictionary=False, compression=None) as writer:
        writer.write_table(first)
        for block in blocks:
            writer.write_table(block)


def watch(pid, peak):
    with suppress(psutil.Error):
        while True:
            peak.append(max(peak.pop(), psutil.Process(pid).memory_info().rss))
            time.sleep(0.05)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.past_memory", description=__doc__)
    parser.add_argument("--limit", type=float, default=1.25, metavar="GB")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    rows = (int(4 * options.limit * 1e9 / (4 * WIDTH)) // 20_000 + 1) * 20_000
    local = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with TemporaryDirectory() as name:
        write(file := Path(name, "rows.parquet"), rows)
        print(f"{rows:,} x {WIDTH}, {file.stat().st_size / 1e9:.2f} GB; {hardware()}", flush=True)
        with Client(**local, memory_limit=int(options.limit * 1e9)) as client:
            (pid,), peak = client.run(lambda: psutil.Process().pid).values(), [0]
            threading.Thread(target=watch, args=[pid, peak], daemon=True).start()
            began = time.perf_counter()
            run = orchestrator.train(
                file,
                "label",
                params={"objective": "binary:logistic"},
                rounds=options.rounds,
                store=Path(name, "store"),
                client=client,
            )
            seconds, survived = time.perf_counter() - began, psutil.pid_exists(pid)
        on_disk = all(rank.on_disk for rank in run.manifest.provenance.ranks)
        print(f"Limit {options.limit} GB, peak {max(peak) / 1e9:.2f} GB, {seconds:.0f} s in all")
        print(f"From disk: {on_disk}. The first worker survived: {survived}.", flush=True)
        print(f"A replay in memory is identical: {orchestrator.replay(run).identical}.")


if __name__ == "__main__":
    main()
