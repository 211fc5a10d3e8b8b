"""A service that does one thing at a steady pace, and prints how long each took."""

import mmap
import os
import random
import sys
import time

MADV_POPULATE_WRITE = 23


def main(kind: str, seconds: str, path: str = "/dev/null") -> None:
    fd = os.open(
        path, os.O_RDONLY | os.O_DIRECT if kind == "read" else os.O_WRONLY | os.O_CREAT | os.O_APPEND
    )
    page, began, gap = mmap.mmap(-1, 4096), time.monotonic(), 0.5 if kind == "allocate" else 0.05
    for number in range(int(float(seconds) / gap)):
        time.sleep(max(0.0, began + number * gap - time.monotonic()))
        start, held = time.monotonic(), None
        if kind == "allocate":
            (held := mmap.mmap(-1, 48 << 20, mmap.MAP_PRIVATE)).madvise(MADV_POPULATE_WRITE)
        elif kind == "read":
            os.preadv(fd, [page], random.randrange(1 << 16) << 12)
        else:
            os.write(fd, page)
            os.fsync(fd)
        print(time.monotonic() - start)
        if held:
            held.close()
        if time.monotonic() > began + float(seconds):
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
