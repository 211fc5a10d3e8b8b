"""The kernel's feed of process events."""

import errno
import os
import socket
import struct
from array import array
from contextlib import suppress

_NETLINK_CONNECTOR = 11
_CN_PROC = 1  # its multicast group, index and value alike
_LISTEN, _IGNORE = 1, 2
_NLMSG_DONE = 3
_FORK, _EXEC, _UID, _COMM = 0x1, 0x2, 0x4, 0x200
_SO_ATTACH_FILTER, _SO_RCVBUFFORCE = 26, 33
_BUFFER_BYTES = 2 << 20
_BATCH, _BACKLOG = 2000, 10_000
_HOST_PID_NAMESPACE = 0xEFFFFFFC  # its inode, which is fixed
# After the netlink and connector headers: what happened, then (past CPU and time) up to four ids.
_EVENT = struct.Struct("=36xI12xIIII")
_WHAT_AT, _CHILD_THREAD_AT, _CHILD_AT = 36, 60, 64
# Classic BPF. A jump names how many instructions to skip if it holds, and how many if not.
_LOAD, _KEEP_AS_X, _IF_EQUAL, _IF_EQUAL_X, _RETURN = 0x20, 0x07, 0x15, 0x1D, 0x06


class ProcessEvents:
    """Tells which processes were born, and which changed their program, user or name."""

    def __init__(self, births: bool = True, changes: bool = True) -> None:
        if os.stat("/proc/self/ns/pid").st_ino != _HOST_PID_NAMESPACE:
            # The kernel would ignore the request without a word.
            raise OSError(errno.ENOTSUP, "colod is not in the host's PID namespace")
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_CONNECTOR)
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
            self._filter(births, changes)
            self._socket.bind((0, _CN_PROC))
            self._request(_LISTEN)
            self._socket.setblocking(False)
        except OSError:
            self._socket.close()
            raise

    def _filter(self, births: bool, changes: bool) -> None:
        """Has the kernel drop exits, new threads and the like, so that they neither wake anyone nor take room."""
        steps = [
            (_LOAD, 0, 0, _WHAT_AT),  # a load reads in network order
            (_IF_EQUAL, 7 if changes else 8, 0, socket.htonl(_EXEC)),
            (_IF_EQUAL, 6 if changes else 7, 0, socket.htonl(_UID)),
            (_IF_EQUAL, 5 if changes else 6, 0, socket.htonl(_COMM)),
            (_IF_EQUAL, 0 if births else 5, 5, socket.htonl(_FORK)),
            (_LOAD, 0, 0, _CHILD_THREAD_AT),
            (_KEEP_AS_X, 0, 0, 0),
            (_LOAD, 0, 0, _CHILD_AT),
            (_IF_EQUAL_X, 0, 1, 0),
            (_RETURN, 0, 0, _EVENT.size),
            (_RETURN, 0, 0, 0),
        ]
        code = array("B", b"".join(struct.pack("HBBI", *step) for step in steps))
        program = struct.pack("HP", len(steps), code.buffer_info()[0])
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)

    def _request(self, operation: int) -> None:
        body = struct.pack("=IIIIHHI", _CN_PROC, _CN_PROC, 0, 0, 4, 0, operation)
        self._socket.send(struct.pack("=IHHII", 16 + len(body), _NLMSG_DONE, 0, 0, 0) + body)

    def fileno(self) -> int:
        return self._socket.fileno()

    def drain(self) -> tuple[list[int], bool]:
        """The PIDs that changed, and whether events were lost."""
        events, lost = self._receive(_BATCH)
        return [child if what == _FORK else process for what, _, process, _, child in events], lost

    def births(self) -> list[tuple[int, int]]:
        """Each new process with its parent, as far as the kernel had room for them."""
        events, _ = self._receive(_BACKLOG)
        return [(child, parent) for what, _, parent, _, child in events if what == _FORK]

    def _receive(self, most: int) -> tuple[list[tuple[int, ...]], bool]:
        events, lost = [], False
        for _ in range(most):
            try:
                data = self._socket.recv(_EVENT.size)
            except BlockingIOError:
                break
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                lost = True
                continue
            if len(data) == _EVENT.size:
                events.append(_EVENT.unpack(data))
        return events, lost

    def close(self) -> None:
        # Older kernels count listeners only by these requests, and would go on making events for nobody.
        with suppress(OSError):
            self._request(_IGNORE)
        self._socket.close()
