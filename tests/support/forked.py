"""Runs the daemon in a fork of this process. Under emulation, its imports take as long as many a test.

The tests of the shipped unit, the native tests and the benchmarks start the real program.
"""

import gc
import importlib
import os
import signal
import sys
import traceback

_PRELOADED = ("colod.daemon.main", "colod.daemon.app", "colod.apply.net.hooks")


def as_colod(arguments):
    """A `preexec_fn` that becomes `colod` with these arguments, and never returns."""
    main, *_ = map(importlib.import_module, _PRELOADED)

    def become():
        status = 1
        try:
            # The parent's garbage stays uncollected, or it would close descriptors that are in new use.
            gc.freeze()
            gc.enable()
            os.closerange(3, 2**20)  # which also tells Popen that the program has started
            sys.stdout, sys.stderr = (open(fd, "w", buffering=1, closefd=False) for fd in (1, 2))  # noqa: SIM115
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGPIPE, signal.SIG_IGN)
            status = main.main(arguments)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    return become
