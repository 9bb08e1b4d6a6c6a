"""Running a function in several threads at once."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor


def together(work, count, switch_interval=1e-6):
    """The results of `work(number)` in `count` threads, which take turns often under a GIL."""
    barrier, before = threading.Barrier(count), sys.getswitchinterval()

    def start(number):
        barrier.wait()
        return work(number)

    sys.setswitchinterval(switch_interval)
    try:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(start, range(count)))
    finally:
        sys.setswitchinterval(before)
