"""The address by which a workflow names the Action: the repository that regressgate was installed from."""

import json
import re
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from regressgate.git.commands import find_commit, find_top, try_git
from regressgate.github.workflows import LOCAL_ACTION
from regressgate.model.errors import RegressgateError

_ADDRESS = re.compile(r"\w[\w.-]*/[\w.-]+(/[\w.-]+)*@\w[\w./+-]*", re.ASCII)
_GITHUB = r"(?:[\w+]+://)?(?:[^/@]+@)?github\.com[:/]([\w.-]+/[\w.-]+?)"
_CLONE = re.compile(rf"{_GITHUB}(?:\.git)?/?", re.IGNORECASE)
_ARCHIVE = re.compile(rf"{_GITHUB}/archive/(?:refs/(?:heads|tags)/)?(.+)\.(?:zip|tar\.gz)", re.IGNORECASE)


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
