"""`profiler: trace`: the ops in a file that the workload's command writes with a profiler of its own."""

import shutil
from dataclasses import replace
from pathlib import Path

from regressgate.model.errors import SettingError
from regressgate.model.profile import Profile
from regressgate.model.subject import Detail, Recorder, Repeat, Site, Subject
from regressgate.profilers import Profiler
from regressgate.profilers.nsys import RAW_REPORT_NOTE
from regressgate.traces.spans import add_profiles


class TracedSubject(Subject):
    """A subject whose iterations may each write a trace."""

    trace_file: Path | None = None
    last_profile: Profile | None = None  # of that file, after the last call


class _TraceRecorder(Recorder):
    def __init__(self, subject: TracedSubject) -> None:
        self._subject = subject

    def profile(self, repeat: Repeat) -> Profile:
        if self._subject.trace_file is None:
            return Profile("trace", ())
        profiles: list[Profile] = []
        repeat(lambda: profiles.append(self._run()))
        return add_profiles(profiles)

    def inspect(self, detail: Detail) -> Profile:
        profile, file = self._run(), self._subject.trace_file
        if file is None:
            return profile
        if profile.source.startswith("nsys") and not detail.raw:
            return replace(profile, notes=(*profile.notes, RAW_REPORT_NOTE))
        if (detail.folder / file.name).resolve() != file.resolve():
            shutil.copyfile(file, detail.folder / file.name)
        return profile

    def _run(self) -> Profile:
        self._subject.call()
        nothing = Profile("trace", (), notes=("To see the command's ops, set `trace:` or `profiler: nsys`.",))
        return self._subject.last_profile or nothing


def _open(subject: Subject, site: Site) -> Recorder:
    if not isinstance(subject, TracedSubject):
        raise SettingError("profiler", "trace reads the file of a `kind: command`, and this is another kind.")
    return _TraceRecorder(subject)


PROFILER = Profiler(open=_open)
