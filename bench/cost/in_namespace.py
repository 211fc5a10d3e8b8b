"""`python -m bench.cost.in_namespace PID ARGUMENT...` runs colod in that process's network namespace.

The kernel sends process events only to the host's namespace. Without them colod would rescan every 2 s, which it
does on no real host. So one thread stays behind, and opens that socket.
"""

import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor

_CLONE_NEWNET = 0x40000000

if __name__ == "__main__":
    # structlog imports these if it finds them. The linters bring them here, and no package of colod has them.
    sys.modules.update(dict.fromkeys(("rich", "greenlet")))
    from colod.daemon.main import main
    from colod.host.kernel.connector import ProcessEvents

    outside, listen = ThreadPoolExecutor(1), ProcessEvents.__init__
    outside.submit(os.getpid).result()
    if ctypes.CDLL(None).setns(os.open(f"/proc/{sys.argv[1]}/ns/net", os.O_RDONLY), _CLONE_NEWNET):
        sys.exit("cannot enter the network namespace")
    ProcessEvents.__init__ = lambda *a, **k: outside.submit(listen, *a, **k).result()  # type: ignore[method-assign]
    sys.exit(main(sys.argv[2:]))
