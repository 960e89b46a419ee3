"""Where the code that a worker ran really came from."""

import hashlib
import json
import os
import platform
import sys
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import Distribution, distributions
from pathlib import Path
from urllib.parse import urlparse

from regressgate.model.errors import WorkloadError
from regressgate.worker.imports import belongs_to, is_harness
from regressgate.worker.messages import Job, Origins


def find_origins(job: Job, opened: Iterable[str]) -> Origins:
    modules = _module_files()
    used = {*modules.values(), *_mapped_files(), *opened}
    own = {Path(file).resolve() for file in used if _may_be_in(job.checkout, file)}
    files = [path for path in own if belongs_to(job.checkout, path) and path.is_file()]
    libraries = {"python": platform.python_version()}
    packages = {name.partition(".")[0]: Path(file) for name, file in sorted(modules.items(), reverse=True)}
    for top, file in packages.items():
        is_library = top not in sys.stdlib_module_names and top[0] != "_" and top != "regressgate"
        if is_library and file.resolve() not in files:
            libraries[top] = _version(top, file)
    relative = sorted(path.relative_to(job.checkout).as_posix() for path in files)
    return Origins(dict(sorted(libraries.items())), tuple(relative))


def verify_side(job: Job, inherited: Iterable[str]) -> None:
    """Refuse to go on if base has loaded any of head's code. `inherited` modules came with the fork."""
    head = job.other_checkout
    if head is None:
        return
    modules = _module_files()
    ours = {name for name in inherited if name.startswith("regressgate.")}
    files = {file for name, file in modules.items() if name not in ours} | _mapped_files()
    foreign = [file for file in files if _may_be_in(head, file) and belongs_to(head, file)]
    foreign = [file for file in foreign if not belongs_to(job.checkout, file)]
    foreign += files.intersection(_installed_from(head))
    foreign += _copies_of_head(job.checkout, head, modules)
    entry = (job.site.workload.factory or "").partition(":")[0]
    if entry in modules and not belongs_to(job.checkout, modules[entry]) and _has_module(job.checkout, entry):
        foreign.append(modules[entry])
    if foreign:
        raise WorkloadError(
            f"It loaded {min(foreign)}, which is not from its own checkout, so both sides would run the same "
            "code. Put the package's folder on pytest's `pythonpath` or install it with `pip install -e`, "
            "keep it out of `preload:`, and build compiled code in place with `build:`."
        )


def _may_be_in(checkout: Path, file: str) -> bool:
    """False for a library's file, by its name alone: resolving thousands of them would be slow."""
    return file.startswith(str(checkout)) or "site-packages" not in file


def _module_files() -> dict[str, str]:
    files = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")  # asking a lazy module would make it load
        if isinstance(file, str) and Path(file).is_absolute() and not (is_harness(name) or name[:3] == "__m"):
            files[name] = file
    return files


def _mapped_files() -> set[str]:
    """Shared libraries, however they were loaded."""
    maps = Path("/proc/self/maps")
    lines = os.fsdecode(maps.read_bytes()).splitlines() if maps.exists() else []
    rows = (line.split(None, 5) for line in lines)
    return {row[5] for row in rows if len(row) == 6 and "x" in row[1] and row[5].startswith("/")}


def _installed_from(checkout: Path) -> Iterator[str]:
    """The files that an install copied out of the checkout, or built from it."""
    for install in distributions():
        source = urlparse(json.loads(install.read_text("direct_url.json") or "{}").get("url", ""))
        if source.scheme == "file" and install.name != "regressgate":
            from urllib.request import url2pathname

            place = Path(url2pathname(source.path))
            if belongs_to(checkout, place) and (place.is_dir() or place.parent.name == "dist"):
                copies = (name for name in install.files or () if "editable" not in str(name))
                yield from (str(name.locate()) for name in copies)


def _copies_of_head(base: Path, head: Path, modules: Mapping[str, str]) -> Iterator[str]:
    """Installed modules that read as head's do and not as base's, however they were installed."""
    markers = (path for depth in range(1, 4) for path in base.glob("*/" * depth + "__init__.py"))
    for package in (marker.parent for marker in markers if marker.parent.name in modules):
        installed = Path(modules[package.name]).parent
        if belongs_to(base, installed) or package.name == "regressgate":
            continue
        for file in (Path(file) for file in modules.values() if Path(file).is_relative_to(installed)):
            place = package.relative_to(base) / file.relative_to(installed)
            if _content(file) == _content(head / place) != _content(base / place):
                yield str(file)


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _has_module(checkout: Path, name: str) -> bool:
    path = name.replace(".", "/")
    return any(any(checkout.rglob(pattern)) for pattern in (f"{path}.py", f"{path}/__init__.py"))


def _version(top: str, file: Path) -> str:
    """The installed version of a package; or else its `__version__` and a digest, so that an edit shows."""
    site = next((parent.parent for parent in file.parents if parent.name == top), file.parent)
    installs = list(site.glob("*.dist-info"))
    installs.sort(key=lambda info: not info.name.lower().startswith(f"{top.lower()}-"))
    for info in installs:
        try:
            record = "\n" + (Distribution.at(info).read_text("RECORD") or "")  # `files` is far slower
        except UnicodeDecodeError as error:  # one odd install must not fail every workload
            record = "\n" + error.object.decode(errors="replace")
        if f"\n{top}/" in record or f"\n{top}." in record:
            return info.stem.partition("-")[2]  # as baselines have it; METADATA may spell it otherwise
    sources = sorted((site / top).rglob("*.py"))[:200] or [file]
    digest = hashlib.sha256(b"".join(_content(path) or b"" for path in sources)).hexdigest()
    version = getattr(sys.modules.get(top), "__dict__", {}).get("__version__", "unversioned")
    return f"{version} ({digest[:8]})"
