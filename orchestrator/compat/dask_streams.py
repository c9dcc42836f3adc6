"""Having a local cluster send its messages at once.

Dask holds a message back until some milliseconds after the one before, to batch those of many small
tasks. A run's steps are few, and each would wait so. No setting changes that.
"""

from distributed import Scheduler, SchedulerPlugin, Worker


class PromptScheduler(SchedulerPlugin):
    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        scheduler.stream_comms[worker].interval = 0

    def add_client(self, scheduler: Scheduler, client: str) -> None:
        def hasten() -> None:  # the stream is made right after this call
            if client in scheduler.client_comms:
                scheduler.client_comms[client].interval = 0

        scheduler.loop.add_callback(hasten)


def make_prompt(worker: Worker) -> None:
    worker.batched_stream.interval = 0
