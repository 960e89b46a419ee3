"""`profiler: nsys`: NVTX ranges and CUDA kernels, from NVIDIA Nsight Systems.

nsys wraps the whole worker, and writes its report when that exits. The worker puts a range round each
profiled stretch, so that the set-up, the warm-up and the timed iterations stay out of the profiles.
"""

import ctypes
import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec

from regressgate.model.device import device_named
from regressgate.model.errors import RegressgateError, SettingError, WorkloadError
from regressgate.model.profile import Profile
from regressgate.model.subject import Detail, Recorder, Site, Subject
from regressgate.model.workload import Workload
from regressgate.profilers import Profiler

MARK = "regressgate profile"
RAW_REPORT_NOTE = (
    "The nsys report is not saved, as it holds the environment, secrets included. --raw saves it."
)
_REPORT = "trace.nsys-rep"
_NO_OPS = (
    "nsys recorded no NVTX range and no CUDA kernel, so there are no ops, only the total. Mark the stages "
    "with NVTX, or choose another profiler."
)
_NO_KERNELS = (
    "nsys recorded no CUDA kernel. Either the workload never uses its device, or it cannot be traced: check "
    "that this nsys supports the driver, and that no other profiler is attached."
)


def untraced(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment for a child of the worker that nsys is not to enter, which slows its start."""
    injection = environment.get("NVTX_INJECTION64_PATH")
    if not injection:
        return dict(environment)
    folder = injection.rpartition("/")[0]
    clean = {name: value for name, value in environment.items() if not name.endswith("_INJECTION64_PATH")}
    libraries = clean.pop("LD_PRELOAD", "").replace(" /", ":/").split(":")
    if own := [library for library in libraries if library and not library.startswith(folder)]:
        clean["LD_PRELOAD"] = ":".join(own)
    return clean


def _program() -> str:
    named = os.environ.get("REGRESSGATE_NSYS")
    program = shutil.which(named or "nsys")
    if program is None:
        problem = f"REGRESSGATE_NSYS names {named}, which is no program" if named else "nsys is not on PATH"
        raise SettingError(
            "profiler",
            f"{problem}. Install NVIDIA Nsight Systems, and put nsys on PATH or in REGRESSGATE_NSYS.",
        )
    return os.path.abspath(program)  # noqa: PTH100 - a link may be a launcher that goes by its own name


def _check(workload: Workload) -> None:
    _program()
    if not find_spec("nvtx"):
        raise SettingError("profiler", "nsys needs one more package: pip install nvtx")


def _may_use_cuda(workload: Workload) -> bool:
    """Tracing CUDA slows the start of every process, for nothing where there is no driver."""
    if device_named(workload.device).is_accelerator or "LD_LIBRARY_PATH" in workload.env:
        return True
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _wrap(site: Site) -> list[str]:
    # Its temporary files hold the environment too, and stay behind when it is killed.
    confined = [] if sys.platform == "win32" else ["env", f"TMPDIR={site.scratch}"]
    return [
        *confined,
        _program(),
        "profile",
        f"--trace={'cuda,nvtx' if _may_use_cuda(site.workload) else 'nvtx'}",
        "--sample=none",
        "--cpuctxsw=none",
        "--wait=primary",
        f"--output={site.scratch / _REPORT}",
    ]


def _open(subject: Subject, site: Site) -> Recorder:
    from regressgate.profilers.nsys.recorder import NsysRecorder

    return NsysRecorder(subject, site.workload)


def _collect(site: Site, detail: Detail | None) -> list[Profile]:
    from regressgate.traces.formats.nsys.database import range_profiles

    report = site.scratch / _REPORT
    if not report.exists():
        raise WorkloadError("nsys wrote no report. `nsys status --environment` shows what it lacks.")
    try:
        profiles = range_profiles(report, MARK)
    except RegressgateError as error:
        raise WorkloadError(f"The report of nsys cannot be read: {error}") from None
    if device_named(site.workload.device).has_kernels:
        profiles = [_needing_kernels(profile) for profile in profiles]
    elif not any(profile.ops for profile in profiles):
        profiles = [replace(profile, notes=(*profile.notes, _NO_OPS)) for profile in profiles]
    if detail is None:
        return profiles
    if not detail.raw:
        return [replace(profile, notes=(*profile.notes, RAW_REPORT_NOTE)) for profile in profiles]
    shutil.copyfile(report, detail.folder / _REPORT)
    return profiles


def _needing_kernels(profile: Profile) -> Profile:
    found = any(op.domain == "kernel" for op in profile.ops)
    return profile if found else replace(profile, gaps=(*profile.gaps, _NO_KERNELS))


PROFILER = Profiler(open=_open, check=_check, wrap=_wrap, collect=_collect)
