"""A program that uses memory as it is told. It reads one order a line, and answers each with `done`.

hold MIB [MIB_A_SECOND]   grow or shrink to this much anonymous memory
cache FILE                read the file twice, which makes its pages active
loop FILE                 read the file for ever, after answering
trap                      ignore SIGTERM
"""

import mmap
import signal
import sys
import time

CHUNK_MIB = 2
MADV_POPULATE_WRITE = 23

chunks = []
buffer = bytearray(1 << 20)


def hold(mib, rate="inf"):
    del chunks[int(mib) // CHUNK_MIB :]
    started, first = time.monotonic(), len(chunks)
    while len(chunks) < int(mib) // CHUNK_MIB:
        chunks.append(mmap.mmap(-1, CHUNK_MIB << 20, mmap.MAP_PRIVATE))
        try:
            chunks[-1].madvise(MADV_POPULATE_WRITE)
        except OSError:  # before Linux 5.14
            chunks[-1][::4096] = bytes(CHUNK_MIB << 8)
        time.sleep(max(0.0, started + (len(chunks) - first) * CHUNK_MIB / float(rate) - time.monotonic()))


def read(file):
    with open(file, "rb", buffering=0) as stream:
        while stream.readinto(buffer):
            pass


def obey(order, *arguments):
    if order == "hold":
        hold(*arguments)
    elif order == "cache":
        read(*arguments)
        read(*arguments)
    elif order == "trap":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print("done", flush=True)
    while order == "loop":
        read(*arguments)


if __name__ == "__main__":
    for line in sys.stdin:
        obey(*line.split())
    signal.pause()
