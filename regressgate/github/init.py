"""The workflows for one repository, from what it holds."""

import sys
from pathlib import Path

from regressgate.config.project import Project
from regressgate.git.commands import find_commit, find_top, try_git
from regressgate.github.address import checked_address, installed_address
from regressgate.github.workflows import Setup, render_workflows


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
