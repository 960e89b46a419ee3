"""The worker's heap: shuffled so that layout is noise and not bias, and kept from faulting pages."""

import contextlib
import ctypes
import random
import sys
from pathlib import Path

from regressgate.worker import system

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MADV_HUGEPAGE = 14
_PAGE_BYTES = 4096
_SPARE_BYTES = 24 << 20  # under the mmap threshold, so it stays in the heap when freed


def shuffle() -> list[bytearray]:
    """Leave holes of random size in the C heap and in Python's. Keep the result alive."""
    rng = random.Random()
    blocks = [bytearray(int(2 ** rng.uniform(3, 15))) for _ in range(rng.randint(300, 600))]
    return [block for block in blocks if rng.random() < 0.6]


def keep_freed_pages() -> None:
    """Have glibc reuse memory instead of returning it. The first setting alone would double run times."""
    system.libc("mallopt", _M_TRIM_THRESHOLD, 1 << 30)
    system.libc("mallopt", _M_MMAP_THRESHOLD, 32 << 20)


def touch_in_advance() -> None:
    """Fault in the pages that the next allocations will use. Cheap when they are there already.

    It is done before every step, since a workload that leaks uses them up. Huge pages are asked for: which
    small ones a process happens to get decides its cache conflicts, and was half of a pair's noise.
    """
    if sys.platform == "linux":
        block = system.libc("malloc", _SPARE_BYTES)
        pages = memoryview((ctypes.c_char * _SPARE_BYTES).from_address(block)).cast("B")[::_PAGE_BYTES]
        if block:
            system.libc("madvise", block & -_PAGE_BYTES, _SPARE_BYTES, _MADV_HUGEPAGE)
            pages[:] = bytes(len(pages))
        system.libc("free", block)


def held_bytes() -> int | None:
    """The process's private memory, less what malloc keeps free. Pages in use would hide a leak at first."""
    mapped = _status().get("VmData")
    return mapped and mapped - system.free_heap_bytes()


class PeakMeter:
    """The most memory that the process held beyond what it had when the meter was made. Linux only."""

    def __init__(self) -> None:
        self._inherited_bytes = _status().get("RssAnon")
        self._works = False

    def restart(self) -> None:
        """Forget the peak so far, which is the set-up's."""
        system.libc("malloc_trim", 0)
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
            self._works = True

    def read_bytes(self) -> int | None:
        status = _status()
        if not self._works or self._inherited_bytes is None or "VmHWM" not in status:
            return None
        return max(status["VmHWM"] - status["RssFile"] - self._inherited_bytes, 0)


def _status() -> dict[str, int]:
    lines = Path("/proc/self/status").read_text().splitlines() if sys.platform == "linux" else []
    return {line.split(":")[0]: int(line.split()[1]) * 1024 for line in lines if line.endswith(" kB")}
