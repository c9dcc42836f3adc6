"""Ranks as threads, with a barrier for a collective."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier


def on_ranks(ranks, work):
    """The result of work(rank, add_up) on each rank."""
    barrier = Barrier(ranks, timeout=30)
    offered = [None] * ranks

    def run(rank):
        def allreduce(array):
            offered[rank] = array
            barrier.wait()
            assert all((o.shape, o.dtype) == (array.shape, array.dtype) for o in offered)
            total = sum(offered)
            barrier.wait()
            return total

        return work(rank, allreduce)

    with ThreadPoolExecutor(ranks) as pool:
        return list(pool.map(run, range(ranks)))


def identity_allreduce(array):
    """The allreduce of a single rank."""
    return array
