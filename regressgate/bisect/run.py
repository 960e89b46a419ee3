"""Finds the first commit at which a workload is slow. The user's repository is only read."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from regressgate.bisect.result import Bisection
from regressgate.bisect.search import SHARE_OF_A_COMMIT, SHARE_OF_A_SPREAD, Culprit, Parents, first_slow
from regressgate.bisect.trials import Checkouts, PairedTrials, Slowdown, slowdowns
from regressgate.compare.findings import Judgement
from regressgate.gate.context import RunContext
from regressgate.gate.run import judge_pairs
from regressgate.git.commands import changed_files, git, is_shallow, require_commit, try_git
from regressgate.model.errors import RegressgateError, SettingError, WorkloadError, suggest
from regressgate.model.report import Comparison
from regressgate.model.sample import Evidence
from regressgate.model.workload import Workload
from regressgate.profilers import PROFILERS
from regressgate.report import units, wording
from regressgate.report.comparison import to_comparison, to_row
from regressgate.stats.estimates import PASS_ALPHA
from regressgate.stats.stopping import PAIRS_TO_REGRESS

_NAMED_SUSPECTS = 50


def bisect(
    context: RunContext, workload: Workload, good_ref: str, bad_ref: str, op: str | None = None
) -> Bisection:
    """Every commit runs the workload as the work tree declares it. `op` names the row to follow."""
    top = context.sides.top
    good, bad, notes = _ends(top, good_ref, bad_ref)
    try:
        PROFILERS.load(workload.profiler).check(workload)
    except SettingError as error:
        raise workload.located(error) from None
    result = Bisection(id=workload.id, outcome="none", good=good, bad=bad)
    with Checkouts(context, workload) as checkouts:
        judgement, ends = _compare_ends(context, checkouts, good, bad)
        found = slowdowns(judgement, *ends)
        if not found:
            comparison = to_comparison(workload.id, judgement)
            result = replace(result, row=comparison.total, notes=(*notes, _no_slowdown(comparison)))
            return _with_subjects(result, top)
        slowdown = _chosen(found, op)
        parents = _parents(top, good, bad)
        trials = PairedTrials(context, checkouts, slowdown, len(parents))
        trials.confirmed[good, bad] = ends
        culprit = first_slow(parents, good, bad, trials)
    sides = trials.confirmed[culprit.before, culprit.suspects[-1]]
    result = replace(
        result,
        outcome="commit" if len(culprit.suspects) == 1 else "range",
        row=to_row(slowdown.finding),
        before=culprit.before,
        suspects=culprit.suspects,
        confirmation=to_row(slowdown.finding_between(*sides)),
        merges=culprit.merges,
        skipped=trials.skipped,
        notes=(*notes, *_shape_notes(culprit, parents), *_unexplained(slowdown, found, sides)),
    )
    return _with_subjects(result, top)


def _ends(top: Path, good_ref: str, bad_ref: str) -> tuple[str, str, list[str]]:
    good, bad = require_commit(top, good_ref), require_commit(top, bad_ref)
    if good == bad:
        raise RegressgateError(
            f"--good and --bad are both {bad[:10]}. Name an older commit as --good. "
            "Uncommitted changes are not bisected."
        )
    shared = try_git(top, "merge-base", good, bad)
    if shared == bad:
        raise RegressgateError(f"--bad {bad_ref} is older than --good {good_ref}. Swap them.")
    if shared is None:
        fix = "Run `git fetch --unshallow`." if is_shallow(top) else "Name an ancestor of --bad as --good."
        raise RegressgateError(f"'{good_ref}' and '{bad_ref}' share no history here. {fix}")
    notes = []
    if shared != good:
        notes.append(f"'{good_ref}' is on another branch, so good is {shared[:10]}, where the two parted.")
    if bad_ref == "HEAD" and changed_files(top, bad):
        notes.append("Uncommitted changes were not measured.")
    return shared, bad, notes


def _parents(top: Path, good: str, bad: str) -> Parents:
    lines = map(str.split, git(top, "rev-list", "--parents", f"{good}..{bad}", "--").splitlines())
    return {commit: parents for commit, *parents in lines}


def _compare_ends(
    context: RunContext, checkouts: Checkouts, good: str, bad: str
) -> tuple[Judgement, Sequence[Evidence]]:
    try:
        sampler = checkouts.sampler(good, bad)
        judgement = judge_pairs(context, sampler, first_look=PAIRS_TO_REGRESS, output_may_differ=True)
        if judgement.verdict == "error":
            raise WorkloadError(to_comparison("", judgement).reason)
    except WorkloadError as error:
        raise RegressgateError(
            f"Both --good ({good[:10]}) and --bad ({bad[:10]}) must run the workload. {error}"
        ) from None
    return judgement, sampler.evidence()


def _no_slowdown(comparison: Comparison) -> str:
    if comparison.verdict == "inconclusive":
        return "There was too much noise to tell. Raise the workload's `budget`, or use a quieter machine."
    return (
        f"The verdict is {comparison.verdict}: {wording.sensitivity(comparison)}. "
        "For a slowdown under the workload's threshold, give a lower --threshold."
    )


def _chosen(found: Sequence[Slowdown], op: str | None) -> Slowdown:
    for slowdown in found:
        if op in (None, slowdown.finding.name):
            return slowdown
    names = [slowdown.finding.name for slowdown in found]
    raise RegressgateError(f"--op: '{op}' did not regress from good to bad. {suggest(op or '', names)}")


def _shape_notes(culprit: Culprit, parents: Parents) -> Iterator[str]:
    if culprit.spread:
        yield "No commit is clearly slower than its parent: the slowdown is spread out, or lost in noise."
    elif len(culprit.suspects) > 1:
        yield "The commits before the last one do not run, so any of these may be the cause."
    elif len(parents[culprit.suspects[0]]) > 1:
        yield (
            "This is a merge, and nothing that it merges was shown to be slower by itself. "
            "Look at how its sides combine."
        )


def _unexplained(slowdown: Slowdown, found: Sequence[Slowdown], sides: Sequence[Evidence]) -> Iterator[str]:
    """What surely has another cause too."""
    for each in found:
        estimate = each.between(*sides)
        most = (estimate.mean + estimate.margin(PASS_ALPHA)) / each.size if estimate else 1
        if each is slowdown and estimate and most < SHARE_OF_A_SPREAD:
            yield (
                f"That is about {units.percent(round(estimate.mean / each.size, 1))} of the slowdown. "
                "For the rest, bisect the commits before it and those after it."
            )
        elif each is not slowdown and most < SHARE_OF_A_COMMIT:
            yield f"{each.finding.name} regressed too, but not here. Follow it with --op."


def _with_subjects(result: Bisection, top: Path) -> Bisection:
    named = [result.good, result.bad, *result.suspects[-_NAMED_SUSPECTS:], *result.merges, *result.skipped]
    named += [result.before] if result.before else []
    listing = ["log", "--no-walk", "--stdin", "--no-show-signature", "--format=%H %s"]
    text = git(top, *listing, stdin="".join(f"{commit}\n" for commit in named).encode())
    lines = (line.partition(" ") for line in text.encode(errors="replace").decode().split("\n"))
    return replace(result, subjects={commit: subject for commit, _, subject in lines})
