"""Which files a worker reads, lists and writes, as far as Python's audit events and the kernel tell."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_APPEND
_UNSEEN_BYTES = 64 << 10  # more than its answers to the gate


class FileWatch:
    """The hook slows the process for good."""

    def __init__(self, on_read: Callable[[str], None], own_folders: Sequence[Path]) -> None:
        """Nothing but this side uses `own_folders`."""
        self.read: set[str] = set()
        self.listed: set[str] = set()
        self._written: set[str] = set()
        self._own = [*map(str, own_folders), "/dev", "/proc"]
        self._on_read = on_read
        self._written_bytes = _written_bytes()
        self.writes_inside = self.writes_outside = False
        sys.addaudithook(self._note)

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            file, flags = os.fsdecode(arguments[0]), arguments[2]
            if not flags & _WRITES:
                self.read.add(file)
                self._on_read(file)
            if flags & (os.O_WRONLY | os.O_RDWR) and not flags & (os.O_APPEND | os.O_EXCL):
                self._written.add(file)
            elif flags & os.O_EXCL:
                self._own.append(file)
        elif event in ("os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            if "importlib" not in sys._getframe(1).f_code.co_filename:
                self.listed.add(os.fsdecode(arguments[0] or "."))
        elif event == "tempfile.mkdtemp":
            self._own.append(os.fsdecode(arguments[0]))

    def note_writes(self, checkout: Path, *, known_bytes: int, has_compiled: bool) -> None:
        """Whether it may so far have written a file that others use: in its checkout, and outside it."""
        files = [Path(os.path.realpath(file)) for file in self._written if not file.endswith(".lock")]
        shared = [file for file in files if not any(map(file.is_relative_to, self._own))]
        # Native code, such as `torch.save`, raises no event. Bytecode and compilers explain any amount.
        is_explained = any("__pycache__" in each for each in self._own) or has_compiled
        is_unseen = not is_explained and _written_bytes() - self._written_bytes - known_bytes > _UNSEEN_BYTES
        inside = [file.is_relative_to(checkout) for file in shared]
        self.writes_inside, self.writes_outside = is_unseen or any(inside), is_unseen or not all(inside)


def _written_bytes() -> int:
    """By this process and its finished children, less what it printed. Zero where the kernel does not say."""
    with contextlib.suppress(OSError):
        if count := re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text()):
            return int(count[1]) - os.fstat(1).st_size
    return 0
