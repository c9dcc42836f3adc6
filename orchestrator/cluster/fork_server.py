"""Imported by the fork server alone, before it forks any worker."""

import gc
import signal
from importlib import import_module

signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver alone acts on Ctrl-C
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
import_module("orchestrator.training.attempts")
import_module("orchestrator.training.scoring")
import_module("orchestrator.ingest.census")
import_module("orchestrator.ingest.datasets")
import_module("orchestrator.exact.warm").load_kernels()
gc.freeze()  # or a worker's first collection would copy every page that it shares
