"""Makes the sides of a run: head as it stands, and base from git, each built once."""

import contextlib
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from regressgate.config.project import Project, with_own_settings
from regressgate.git.checkout import check_out, share
from regressgate.git.commands import find_top
from regressgate.measure.processes import Side
from regressgate.model.errors import RegressgateError, WorkloadError
from regressgate.model.workload import Workload
from regressgate.worker.system import wait_and_end
from regressgate.workloads import KINDS

_CACHED_BUILDS = 8

_SHORTEST_TIMEOUT_S = 3600.0  # `timeout:` is sized for an iteration, and compilers take longer


class Sides(contextlib.ExitStack):
    """Use it in a `with`: at its end base's checkouts are gone, except those kept for their builds."""

    def __init__(self, project: Project, base_python: str | None = None) -> None:
        super().__init__()
        self.project = project
        self.top = find_top(project.root) or project.root
        self._base_python = base_python or sys.executable
        self._checkouts: dict[str, Path] = {}
        self._builds: dict[str, WorkloadError | None] = {}

    def head(self, workload: Workload) -> Side:
        side = Side(workload, self.project, self.top)
        if workload.build:
            self._once(_build_key(side, "head"), lambda: build(side))
        return side

    def base_project(self, commit: str) -> Project:
        return self._project_in(self._checkout(commit))

    def base(self, workload: Workload, commit: str) -> Side:
        if not workload.build:
            side = self._base_side(workload, self._checkout(commit))
            named = KINDS.load(workload.kind).files(workload, self.project.root)
            share((*workload.data, *named), self.project.root, side.project.root, side.checkout)
            return self._with_own_imports(side)
        # What a workload with a build names may be the build's product, so only `data:` is shared.
        key = _build_key(
            self._base_side(workload, self.top), commit, _data_state(workload, self.project.root)
        )
        side = self._base_side(workload, _cache_folder() / key)
        self._once(key, lambda: self._build_base(side, commit))
        return self._with_own_imports(side)

    @contextlib.contextmanager
    def passing(self, workload: Workload, commit: str) -> Iterator[Side]:
        """One of many commits, labelled with its id. Neither its checkout nor its build is kept."""
        with tempfile.TemporaryDirectory(prefix="regressgate-base-") as folder:
            checkout = Path(folder).resolve() / self.top.name
            side = replace(self._base_side(workload, checkout), label=commit[:10])
            check_out(self.top, commit, checkout)
            named = () if workload.build else KINDS.load(workload.kind).files(workload, self.project.root)
            share((*workload.data, *named), self.project.root, side.project.root, checkout)
            if workload.build:
                build(side)
            yield self._with_own_imports(side)

    def _with_own_imports(self, side: Side) -> Side:
        """A change may have moved the code, and pytest's `pythonpath` with it."""
        try:
            own = with_own_settings(side.project, self.project.root).import_paths
        except RegressgateError:  # perhaps the very fault that head mends
            return side
        paths = tuple(dict.fromkeys((*own, *side.project.import_paths)))
        return replace(side, project=replace(side.project, import_paths=paths))

    def _project_in(self, checkout: Path) -> Project:
        return self.project.moved_to(checkout / self.project.root.relative_to(self.top))

    def _base_side(self, workload: Workload, checkout: Path) -> Side:
        return Side(workload, self._project_in(checkout), checkout, "base", self.top, self._base_python)

    def _checkout(self, commit: str) -> Path:
        if commit not in self._checkouts:
            folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="regressgate-base-")))
            check_out(self.top, commit, folder.resolve() / self.top.name)
            self._checkouts[commit] = folder.resolve() / self.top.name
        return self._checkouts[commit]

    def _once(self, key: str, job: Callable[[], None]) -> None:
        if key not in self._builds:
            self._builds[key] = None
            try:
                job()
            except WorkloadError as error:
                self._builds[key] = error
        if failure := self._builds[key]:
            raise failure

    def _build_base(self, side: Side, commit: str) -> None:
        """In the cache itself, since build products hold their own paths and cannot be moved."""
        done = side.checkout.with_suffix(".built")
        side.checkout.parent.mkdir(parents=True, exist_ok=True)
        self.enter_context(FileLock(side.checkout.with_suffix(".lock")))
        if not (done.exists() and side.checkout.is_dir()):
            shutil.rmtree(side.checkout, ignore_errors=True)
            try:
                check_out(self.top, commit, side.checkout)
                share(side.workload.data, self.project.root, side.project.root, side.checkout)
                build(side)
            except BaseException:
                shutil.rmtree(side.checkout, ignore_errors=True)
                raise
        done.touch()
        _evict(side.checkout.parent)


def _build_key(side: Side, *more: object) -> str:
    workload = side.workload
    parts = (str(side.project.root), workload.build, sorted(workload.env.items()), side.python, *more)
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


def _data_state(workload: Workload, root: Path) -> list[tuple[str, int, int]]:
    paths = [root / name for name in workload.data if (root / name).exists()]
    return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]


def _cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "regressgate")
    return Path(os.environ.get("REGRESSGATE_CACHE") or usual).resolve() / "builds"


def _evict(cache: Path) -> None:
    for done in sorted(cache.glob("*.built"), key=lambda path: path.stat().st_mtime)[:-_CACHED_BUILDS]:
        with contextlib.suppress(Timeout), FileLock(done.with_suffix(".lock"), timeout=0):  # not while in use
            done.unlink(missing_ok=True)
            shutil.rmtree(done.with_suffix(""), ignore_errors=True)


def build(side: Side) -> None:
    """In the side's root, with the side's interpreter first on PATH."""
    command = side.workload.build
    assert command
    path = os.pathsep.join([str(Path(side.python).parent), os.environ.get("PATH", os.defpath)])
    env = {**os.environ, "PATH": path, "PWD": str(side.project.root), **side.workload.env}
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command if os.name == "nt" else f"set -e; {command}",  # or only its last line could fail it
            shell=True,
            cwd=side.project.root,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        status = wait_and_end(process, max(side.workload.timeout, _SHORTEST_TIMEOUT_S))
        if status != 0:
            outcome = "timed out" if status is None else f"exited with status {status}"
            log.seek(max(log.tell() - 4000, 0))
            said = log.read().decode(errors="replace")
            raise WorkloadError(f"`{command}` {outcome}.\n{said}").on(side.label)
