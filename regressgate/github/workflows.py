"""The workflow files that `regressgate init --github` writes, and the Action's address in them."""

import json
import re
import sys
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, distribution
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from regressgate.config.project import Project
from regressgate.git.commands import find_commit, find_top, try_git
from regressgate.model.errors import RegressgateError

LOCAL_ACTION = "./"  # the Action is at the root of the repository that uses it

_CHECKOUT = "- uses: actions/checkout@v7"
_OWN_LINE = re.compile(r"^( *)<<(\w+)>>\n", re.MULTILINE)
_INLINE = re.compile(r"<<(\w+)>>")

_ADDRESS = re.compile(r"\w[\w.-]*/[\w.-]+(/[\w.-]+)*@\w[\w./+-]*", re.ASCII)
_GITHUB = r"(?:[\w+]+://)?(?:[^/@]+@)?github\.com[:/]([\w.-]+/[\w.-]+?)"
_CLONE = re.compile(rf"{_GITHUB}(?:\.git)?/?", re.IGNORECASE)
_ARCHIVE = re.compile(rf"{_GITHUB}/archive/(?:refs/(?:heads|tags)/)?(.+)\.(?:zip|tar\.gz)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What the workflows need to know of the repository."""

    action: str  # OWNER/REPO@REF, or LOCAL_ACTION
    branch: str  # the default one
    python: str  # such as "3.12"
    install: str | None = None  # the command that installs the project's dependencies
    directory: str = "."  # the project's root within the repository
    shards: int = 1


def render_workflows(setup: Setup) -> dict[str, str]:
    """The text of each file under .github/workflows/, by name."""
    directory = "" if setup.directory == "." else f"working-directory: {_scalar(setup.directory)}"
    steps = ["- uses: actions/setup-python@v6", "  with:", f'    python-version: "{setup.python}"']
    if setup.install:
        steps += [f"- run: {setup.install}", *([f"  {directory}"] if directory else [])]
    else:
        steps.append("# Install what your workloads import here, such as: - run: pip install torch")
    local = setup.action == LOCAL_ACTION
    values = {
        "action": setup.action,
        "branch": _scalar(setup.branch),
        "shards": ", ".join(str(number + 1) for number in range(setup.shards)),
        "checkout": _CHECKOUT,
        "withdraw": _fill("withdraw", {"action": setup.action}).rstrip(),
        "setup": "\n".join(steps),
        "directory": directory,
        "with": directory and f"with:\n  {directory}",
        # Under workflow_run this is the default branch, never the fork's.
        "own_checkout": f"{_CHECKOUT}\n  with:\n    persist-credentials: false" if local else "",
        "read": "contents: read" if local else "",
    }
    values["jobs"] = _fill("shards" if setup.shards > 1 else "job", values).rstrip()
    return {
        "regressgate.yml": _fill("gate", values),
        "regressgate-comment.yml": _fill("comment", values),
        "regressgate-baselines.yml": _fill("baselines", values),
        "regressgate-history.yml": _fill("history", values),
    }


def _fill(template: str, values: Mapping[str, str]) -> str:
    """A placeholder on a line of its own is indented with it, and takes the line away when it is empty."""
    text = (files(__package__) / "templates" / f"{template}.yml").read_text(encoding="utf-8")
    text = _OWN_LINE.sub(lambda m: values[m[2]] and textwrap.indent(values[m[2]], m[1]) + "\n", text)
    return _INLINE.sub(lambda m: values.get(m[1], m[0]), text)


def _scalar(text: str) -> str:
    """Quoted unless YAML is sure to read it as this very text."""
    plain = re.fullmatch(r"[A-Za-z][\w./-]*", text) and not re.fullmatch(
        r"y|n|yes|no|on|off|true|false|null", text, re.IGNORECASE
    )
    return text if plain else json.dumps(text, ensure_ascii=False)


def checked_address(address: str) -> str:
    if address != LOCAL_ACTION and not _ADDRESS.fullmatch(address):
        raise RegressgateError(
            f"--action '{address}' is not an Action's address. Write it as OWNER/REPO@REF."
        )
    return address


def installed_address(top: Path) -> str:
    """`top` is the repository that the workflows are for. The installer's record is PEP 610's."""
    try:
        record = json.loads(distribution("regressgate").read_text("direct_url.json") or "{}")
    except (PackageNotFoundError, ValueError):
        record = {}
    url, commit = record.get("url", ""), record.get("vcs_info", {}).get("commit_id")
    if url.startswith("file:"):
        source = Path(url2pathname(urlsplit(url).path)).resolve()
        if source == top:
            return LOCAL_ACTION
        if find_top(source) == source:  # not a folder that merely lies inside some other clone
            url = try_git(source, "config", "--get", "remote.origin.url") or ""
            commit = _published(source, commit or "HEAD")
    if (clone := _CLONE.fullmatch(url)) and commit:
        return checked_address(f"{clone[1]}@{commit}")
    if archive := _ARCHIVE.fullmatch(url):
        return checked_address(f"{archive[1]}@{archive[2]}")
    raise RegressgateError(
        "regressgate was not installed from a commit that is on GitHub, so the Action's address is unknown. "
        "Name the repository that holds your copy with --action OWNER/REPO@REF."
    )


def _published(clone: Path, revision: str) -> str | None:
    """A runner cannot fetch a commit that was never pushed. A tag does not tell: it may be a local one."""
    commit = find_commit(clone, revision)
    pushed = commit and try_git(clone, "for-each-ref", "--contains", commit, "refs/remotes/origin")
    return commit if pushed else None


def workflow_files(project: Project, action: str | None, shards: int) -> dict[Path, str]:
    top = find_top(project.root) or project.root
    setup = Setup(
        action=checked_address(action) if action is not None else installed_address(top),
        branch=_default_branch(top),
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        install=_install_command(project.root),
        directory=project.root.relative_to(top).as_posix(),
        shards=shards,
    )
    return {top / ".github" / "workflows" / name: text for name, text in render_workflows(setup).items()}


def _default_branch(top: Path) -> str:
    if remote := try_git(top, "symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
        return remote.removeprefix("origin/")
    usual = (name for name in ("main", "master") if find_commit(top, f"refs/heads/{name}"))
    return next(usual, None) or try_git(top, "symbolic-ref", "--short", "HEAD") or "main"


def _install_command(root: Path) -> str | None:
    parts = ["-r requirements.txt"] if (root / "requirements.txt").is_file() else []
    pyproject = root / "pyproject.toml"
    declared = pyproject.read_bytes() if pyproject.is_file() else b""
    if (root / "setup.py").is_file() or b"[project]" in declared or b"[build-system]" in declared:
        parts.append("-e .")
    return f"pip install {' '.join(parts)}" if parts else None
