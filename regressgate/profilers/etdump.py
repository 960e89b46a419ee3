"""`profiler: etdump`: ExecuTorch's operators and delegates, its framework tax and the program's size."""

import shutil
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from regressgate.model.errors import SettingError, WorkloadError
from regressgate.model.profile import Profile
from regressgate.model.subject import Detail, Recorder, Repeat, Site, Subject
from regressgate.profilers import Profiler
from regressgate.traces.formats.etdump.events import TAX, run_profiles, with_program_size
from regressgate.traces.spans import add_profiles

_TIMES_ONLY = "An ETDump of times holds no memory, shapes or stacks."


@dataclass(frozen=True)
class TracedProgram:
    run: Callable[[], object]
    dump: Callable[[Path], None]  # writes the runs since the last dump


class ExecutorchSubject(Subject):
    program: bytes  # the content of its .pte file

    @abstractmethod
    def traced_program(self) -> TracedProgram:
        """The program loaded again, with the event tracer on."""


class _EtdumpRecorder(Recorder):
    def __init__(self, subject: ExecutorchSubject, site: Site) -> None:
        self._program = subject.program
        self._traced = subject.traced_program()
        self._file = site.scratch / "trace.etdp"
        self._traced.run()  # it loads the method, which is no part of an iteration
        self._traced.dump(self._file)

    def profile(self, repeat: Repeat) -> Profile:
        repeat(self._traced.run)
        self._traced.dump(self._file)
        runs = run_profiles(self._file)
        if not runs:
            raise WorkloadError("The ETDump is empty. Build ExecuTorch with its event tracer enabled.")
        taxes = [value for run in runs for name, _, value in run.figures if name == TAX]
        figures = ((TAX, "%", median(taxes)),) if taxes else ()
        return with_program_size(replace(add_profiles(runs), figures=figures), len(self._program))

    def inspect(self, detail: Detail) -> Profile:
        def once(run: Callable[[], object]) -> None:
            run()

        profile = self.profile(once)
        shutil.copyfile(self._file, detail.folder / self._file.name)
        (detail.folder / "program.pte").write_bytes(self._program)
        if detail.memory or detail.shapes or detail.stack:
            return replace(profile, notes=(*profile.notes, _TIMES_ONLY))
        return profile


def _open(subject: Subject, site: Site) -> Recorder:
    if not isinstance(subject, ExecutorchSubject):
        raise SettingError("profiler", "etdump profiles only `kind: executorch`.")
    return _EtdumpRecorder(subject, site)


PROFILER = Profiler(open=_open)
