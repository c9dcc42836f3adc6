"""Wait until a Dask scheduler has enough workers: wait_for_workers.py URL WORKERS SECONDS.

Pods start in any order, and a new node can take minutes. That should not use up a Job's retries.
"""

import json
import sys
import time
import urllib.request
from http.client import HTTPException

CLUSTER_FAILED = 3


def count_workers(url: str) -> int | None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"{url}/json/counts.json", timeout=5) as reply:
            return json.load(reply)["workers"]
    except (OSError, HTTPException):
        return None


def wait(url: str, wanted: int, seconds: float) -> int:
    deadline, reported = time.monotonic() + seconds, None
    while (found := count_workers(url)) is None or found < wanted:
        state = "does not answer" if found is None else f"has {found} of {wanted} worker(s)"
        if time.monotonic() > deadline:
            print(f"Error: After {seconds:g} s, the scheduler at {url} {state}.", file=sys.stderr)
            return CLUSTER_FAILED
        if state != reported:
            print(f"Waiting: the scheduler at {url} {state}.", file=sys.stderr)
            reported = state
        time.sleep(0.5)
    return 0


if __name__ == "__main__":
    sys.exit(wait(sys.argv[1], int(sys.argv[2]), float(sys.argv[3])))
