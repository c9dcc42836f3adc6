"""What the fork server does before it forks any worker."""

import signal

from orchestrator.compat import allocators, startup


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver alone acts on Ctrl-C
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    allocators.share_heaps()
    startup.hide_sklearn()
    startup.let_blas_sleep()
    startup.list_plugins_once()
    startup.collect_rarely()
    from orchestrator.bootstrap import kernels, tasks  # noqa: F401

    kernels.load_kernels()
    startup.reveal_sklearn()
    startup.freeze_heap()


_prepare()
