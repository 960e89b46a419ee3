"""Reads saved traces and baselines, and diffs them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from regressgate.model.errors import RegressgateError
from regressgate.model.profile import Profile
from regressgate.model.report import Report, conclude
from regressgate.store.baselines import baseline_profiles, is_baseline, read_baseline
from regressgate.tracediff.amounts import typical_profile
from regressgate.tracediff.judge import Terms, compare_captures
from regressgate.traces import FORMATS, View, read_trace


def read_saved(path: Path, view: View) -> list[Profile]:
    """The independent captures in a file: a trace's one, or one for each run behind a baseline."""
    if not path.is_file() or not is_baseline(path):
        profile = read_trace(path, view)
        if view.unit and profile.source != "etdump" and profile.source in FORMATS.built_in:
            raise RegressgateError(f"{path}: it is not an ETDump, and states its own unit. Leave out --unit.")
        return [profile]
    if view.per_iteration or view.unit or view.by not in (None, "op"):
        raise RegressgateError(
            f"{path}: a baseline holds one iteration, by op. Leave out the options that ask otherwise."
        )
    # Processes forked from one parent agree with each other too well to count as samples.
    runs: defaultdict[int, list[Profile]] = defaultdict(list)
    for sample, profile in zip(
        read_baseline(path).reference.evidence.samples, baseline_profiles(path), strict=True
    ):
        runs[sample.parent].append(profile)
    if not runs:
        raise RegressgateError(f"{path}: it holds no times. Run `regressgate update-baseline`.")
    return [typical_profile(run) for run in runs.values()]


def side_files(paths: Sequence[Path]) -> list[Path]:
    """The files of one side. A folder stands for the files in it, and a file named twice counts once."""
    files: dict[Path, Path] = {}
    for path in paths:
        inside = sorted(path.iterdir()) if path.is_dir() else None
        found = (
            [path] if inside is None else [f for f in inside if f.is_file() and not f.name.startswith(".")]
        )
        if not found:
            raise RegressgateError(f"{path}: the folder holds no file. Put one side's traces in it.")
        files |= {file.resolve(): file for file in found}
    return list(files.values())


def diff_report(
    name: str,
    base: Sequence[Profile],
    head: Sequence[Profile],
    terms: Terms,
    *,
    labels: tuple[str, str] = ("base", "head"),
    strict: bool = False,
) -> Report:
    for label, side in zip(labels, (base, head), strict=True):
        # nsys leaves its export beside its report, and one run read twice would look free of noise.
        if len(sources := sorted({profile.source for profile in side})) > 1:
            raise RegressgateError(
                f"The files of '{label}' are in several formats ({', '.join(sources)}), so some may be the "
                "same run. Name those of one format: `--base FILE... --head FILE...`."
            )
    comparison = compare_captures(name, base, head, terms)
    return conclude(Report(mode="traces", labels=labels, strict=strict, workloads=(comparison,)))
