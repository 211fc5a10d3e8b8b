"""A batch job that takes the steps in its arguments, and then ends with status 0.

hold:MIB[:MIB_A_SECOND]        grow or shrink to this much anonymous memory
sleep:SECONDS
work:SECONDS                   of CPU time, in which it reads all that it holds
spin                           work for ever
fill:FILE:MIB                  write to a file, such as one in tmpfs
say, hear                      write a line, or wait for one
fork:COUNT:AT_ONCE:MIB:SECONDS children that hold and sleep; the status is the number that were killed
pace:FILE                      for ever, take and free 1 MiB five times a second, and count that in the file
"""

import mmap
import os
import sys
import time

CHUNK_MIB = 2
MADV_POPULATE_WRITE = 23

chunks = []


def hold(mib, rate="inf"):
    """A job that was held does not catch up."""
    del chunks[int(mib) // CHUNK_MIB :]
    while len(chunks) < int(mib) // CHUNK_MIB:
        due = time.monotonic() + CHUNK_MIB / float(rate)
        chunks.append(mmap.mmap(-1, CHUNK_MIB << 20, mmap.MAP_PRIVATE))
        try:
            chunks[-1].madvise(MADV_POPULATE_WRITE)
        except OSError:  # before Linux 5.14
            chunks[-1][::4096] = bytes(CHUNK_MIB << 8)
        time.sleep(max(0.0, due - time.monotonic()))


def work(seconds):
    end = time.process_time() + float(seconds)
    while time.process_time() < end:
        for chunk in chunks or [bytes(1 << 20)]:
            chunk[::4096]
            if time.process_time() >= end:
                break


def fill(file, mib):
    with open(file, "wb", buffering=0) as stream:
        for _ in range(int(mib)):
            stream.write(bytes(1 << 20))
            time.sleep(0.005)


def fork(count, at_once, mib, seconds):
    statuses = []
    for number in range(int(count)):
        if number >= int(at_once):
            statuses.append(os.wait()[1])
        if os.fork() == 0:
            hold(mib, 100)
            time.sleep(float(seconds))
            os._exit(0)
    while len(statuses) < int(count):
        statuses.append(os.wait()[1])
    if lost := sum(map(bool, statuses)):
        sys.exit(lost)


def pace(file):
    counter, count = os.open(file, os.O_WRONLY | os.O_CREAT), 0
    while True:
        with mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE) as scratch:
            scratch.madvise(MADV_POPULATE_WRITE)
        time.sleep(0.2)
        os.pwrite(counter, b"%d\n" % (count := count + 1), 0)


STEPS = {
    "hold": hold,
    "sleep": lambda seconds: time.sleep(float(seconds)),
    "work": work,
    "spin": lambda: work("inf"),
    "fill": fill,
    "say": lambda: print(flush=True),
    "hear": lambda: sys.stdin.readline(),
    "fork": fork,
    "pace": pace,
}

if __name__ == "__main__":
    for step in sys.argv[1:]:
        name, *arguments = step.split(":")
        STEPS[name](*arguments)
