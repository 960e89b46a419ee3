"""`profiler: onnxruntime`: a model's nodes by op type, from ONNX Runtime's own profiler.

It profiles from a session's creation until it is stopped, once. So a second session does the profiled runs,
and they are read from its file at the end.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from regressgate.model.errors import SettingError
from regressgate.model.subject import Recorder, Site, Subject
from regressgate.profilers import Profiler


@dataclass(frozen=True)
class ProfiledSession:
    run: Callable[[], object]
    end: Callable[[], Path]  # stops the profiler, and gives its file


class OnnxSubject(Subject):
    """A subject that can open more sessions like the one that it times."""

    @abstractmethod
    def profiled_session(self, prefix: Path, *, optimised: bool = True) -> ProfiledSession:
        """A new session, whose profile's path starts with `prefix`."""


def _open(subject: Subject, site: Site) -> Recorder:
    from regressgate.profilers.onnxruntime.recorder import OnnxRecorder

    if not isinstance(subject, OnnxSubject):
        raise SettingError("profiler", "onnxruntime profiles only `kind: onnx`.")
    return OnnxRecorder(subject, site)


PROFILER = Profiler(open=_open, preload=("regressgate.profilers.onnxruntime.recorder",))
