"""Imported by the fork server alone, before it forks any worker."""

import gc
import signal
import sys
from importlib import import_module

signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver alone acts on Ctrl-C
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
gc.disable()  # imports make little garbage, and looking for it takes a tenth of their time
# XGBoost would load scikit-learn, for estimators that no worker uses.
if hidden := "sklearn" not in sys.modules:
    sys.modules["sklearn"] = None  # type: ignore[assignment]
import_module("orchestrator.training.retries")
import_module("orchestrator.training.scoring")
import_module("orchestrator.ingest.census")
import_module("orchestrator.ingest.datasets")
import_module("orchestrator.training.warm").load_kernels()
if hidden:
    del sys.modules["sklearn"]
gc.freeze()  # or a worker's first collection would copy every page that it shares
gc.enable()
