"""Fork servers and their workers, as the gate sees them."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from regressgate.config.project import Project
from regressgate.measure.channel import Channel
from regressgate.model.device import device_named
from regressgate.model.errors import RegressgateError
from regressgate.model.profile import Profile
from regressgate.model.subject import Detail, Site
from regressgate.model.workload import Workload
from regressgate.profilers import PROFILERS
from regressgate.worker import start
from regressgate.worker.fork_server import ForkServer
from regressgate.worker.messages import Job, Request
from regressgate.worker.server import Server
from regressgate.worker.system import env_without_coverage
from regressgate.workloads import KINDS

R = TypeVar("R")

_START_TIMEOUT_S = 300.0  # for importing libraries from a cold disk, which is not the workload's doing
_MOST_SERVERS = 4
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


@dataclass(frozen=True)
class Side:
    """One version of one workload."""

    workload: Workload
    project: Project
    checkout: Path  # the top of its repository, or the project's root outside git
    label: str = "head"
    head_checkout: Path | None = None  # given for base, which must load none of it
    python: str = sys.executable

    @property
    def can_fork(self) -> bool:
        """macOS's system libraries may not survive a fork."""
        return sys.platform == "linux" and device_named(self.workload.device).can_fork


@dataclass(frozen=True)
class _ServerSpec:
    """What a fork server is made of. Sides with equal specs share one."""

    python: str
    preload: tuple[str, ...]
    env: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, side: Side) -> "_ServerSpec":
        workload = side.workload
        modules = (
            *KINDS.load(workload.kind).preload,
            *PROFILERS.load(workload.profiler).preload,
            *workload.preload,
        )
        env = dict.fromkeys(_THREAD_VARIABLES, str(workload.threads)) | dict(workload.env)
        return cls(
            side.python,
            tuple(sorted({"numpy.random", *modules})) if side.can_fork else (),
            tuple(sorted(env.items())),
        )


class _ForkServerProcess:
    def __init__(self, spec: _ServerSpec, folder: Path) -> None:
        self._preload: tuple[str, ...] | None = spec.preload
        self._channel = Channel[ForkServer](folder, lambda: self._process.poll())
        with self._channel.log.open("ab") as log:
            self._process: subprocess.Popen[bytes] = subprocess.Popen(
                [spec.python, start.__file__, "fork_server", self._channel.address],
                env=env_without_coverage() | dict(spec.env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is the gate's to handle
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: Request[ForkServer, R]) -> R:
        if self._preload is not None:
            modules, self._preload = self._preload, None
            self.ask(Request(ForkServer.preload, modules))
        try:
            return self._channel.ask(request, timeout_s=_START_TIMEOUT_S, doing="importing libraries")
        except BaseException:  # an answer may still be on its way, so the conversation cannot go on
            self.close()
            raise

    def close(self) -> None:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self._process.pid).children(recursive=True) if self.alive else ():
                with contextlib.suppress(psutil.Error):
                    child.kill()
        self._channel.close()
        self._process.kill()
        self._process.wait()


class Worker:
    """One live worker process."""

    def __init__(self, side: Side, server: _ForkServerProcess, folder: Path, *, wrapped: bool) -> None:
        self._server = server
        self._status: int | None = None
        self._channel = Channel[Server](folder, self._exit_status)
        self._site = Site(side.workload, side.project.root, Path(tempfile.mkdtemp(dir=folder)))
        self._profiler = PROFILERS.load(side.workload.profiler)
        self._wrapper = self._profiler.wrap(self._site) if wrapped else []
        self.forked = side.can_fork and not self._wrapper
        address, log = self._channel.address, str(self._channel.log)
        command = [*self._wrapper, side.python, start.__file__, "server", address]
        if self.forked:
            self._pid = server.ask(Request(ForkServer.fork, address, log))
        else:
            self._pid = server.ask(Request(ForkServer.spawn, command, log))
        self._channel.pid = None if self._wrapper else self._pid

    def enter(self, side: Side) -> None:
        kind, profiler = KINDS.target(side.workload.kind), PROFILERS.target(side.workload.profiler)
        assert kind and profiler
        job = Job(self._site, kind, profiler, side.project.import_paths, side.checkout, side.head_checkout)
        self._channel.ask(Request(Server.enter, job), timeout_s=_START_TIMEOUT_S, doing="starting")

    def ask(self, request: Request[Server, R], *, doing: str = "running", allowance: float = 1) -> R:
        """`allowance` is how many of the workload's timeouts the answer may take."""
        timeout_s = self._site.workload.timeout * allowance
        return self._channel.ask(request, timeout_s=timeout_s, doing=doing)

    def stop(self, detail: Detail | None = None) -> list[Profile]:
        """End its profiling, and then the worker. Returns the profiles that were reported late."""
        late = self._channel.ask(
            Request(Server.finish), timeout_s=_START_TIMEOUT_S, doing="ending its profile"
        )
        self.leave()
        return late + self._profiler.collect(self._site, detail)

    def leave(self) -> None:
        """Hang up, and give it time to clean up and its wrapper time to write."""
        self._channel.close()
        self._channel.wait_for_exit(_START_TIMEOUT_S if self._wrapper else 1)

    def kill(self) -> None:
        self._channel.close()
        if self._server.alive:
            with contextlib.suppress(RegressgateError):
                self._server.ask(Request(ForkServer.end, self._pid))
        shutil.rmtree(self._site.scratch, ignore_errors=True)
        self._channel.log.unlink()

    def _exit_status(self) -> int | None:
        if self._status is None:
            self._status = self._server.ask(Request(ForkServer.exit_status, self._pid))
        return self._status


class Workers:
    """Starts workers. Use it in a `with`: at its end no process and no file is left."""

    def __init__(self) -> None:
        # A socket's path must be short.
        short = None if len(tempfile.gettempdir()) < 60 or sys.platform == "win32" else "/tmp"
        self._folder = Path(tempfile.mkdtemp(prefix="regressgate-", dir=short))
        self._servers: dict[_ServerSpec, _ForkServerProcess] = {}

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *exception: object) -> None:
        self.renew_fork_servers()
        shutil.rmtree(self._folder, ignore_errors=True)

    def renew_fork_servers(self) -> None:
        """Later workers come from fresh fork servers, and so are independent of the earlier ones."""
        while self._servers:
            self._servers.popitem()[1].close()

    @staticmethod
    def share_a_fork_server(sides: Sequence[Side]) -> bool:
        return len({_ServerSpec.of(side) for side in sides}) == 1

    @contextlib.contextmanager
    def start(self, side: Side, *, wrapped: bool = True) -> Iterator[Worker]:
        """A worker that will not be profiled need not be `wrapped` by its profiler's command."""
        worker = Worker(side, self._server(_ServerSpec.of(side)), self._folder, wrapped=wrapped)
        try:
            worker.enter(side)
            yield worker
        finally:
            worker.kill()

    def _server(self, spec: _ServerSpec) -> _ForkServerProcess:
        server = self._servers.pop(spec, None)
        self._servers[spec] = server if server and server.alive else _ForkServerProcess(spec, self._folder)
        if len(self._servers) > _MOST_SERVERS:
            self._servers.pop(next(iter(self._servers))).close()
        return self._servers[spec]
