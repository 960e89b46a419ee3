"""Stored mode: head against each workload's baseline, with a paired run to settle what it cannot."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from regressgate.compare.judge import Judgement, judge
from regressgate.compare.paired import PAIRS_TO_REGRESS
from regressgate.compare.stored import MOST_HEAD_RUNS, RUNS_TO_REGRESS, StoredTest
from regressgate.config.definition import definition_changes, definition_of
from regressgate.gate.accept import apply_acceptance
from regressgate.gate.context import RunContext, library_changes, unmeasured
from regressgate.gate.pairs import settle
from regressgate.measure.code import changed_requirements, find_exact_commit, inputs_unchanged
from regressgate.measure.machine import this_machine
from regressgate.measure.sampler import Sampler
from regressgate.model.baseline import Baseline, Record
from regressgate.model.errors import RegressgateError, WorkloadError
from regressgate.model.report import Comparison
from regressgate.model.sample import Evidence
from regressgate.model.workload import Workload
from regressgate.store.baselines import baseline_path, load_baseline

PROCESSES_PER_RUN = 2
_RUNS_IN_DOUBT = 3  # before a paired run, which costs several of them, settles it
_RUNS_FOR_A_GAIN = 3


def against_stored(context: RunContext, workloads: Sequence[Workload]) -> Iterator[Comparison]:
    """The workloads take turns under each set of fresh parents, and leave as their verdicts become clear."""
    waiting: list[_Trial] = []
    for workload in workloads:
        try:
            opened = _open(context, workload)
        except RegressgateError as error:
            opened = unmeasured(workload, error)
        if isinstance(opened, Comparison):
            yield opened
        else:
            waiting.append(opened)
    for run in range(MOST_HEAD_RUNS):
        if run:
            context.workers.renew_fork_servers()
        for trial in list(waiting):
            try:
                comparison = trial.run(run, done=1 - len(waiting) / len(workloads))
            except RegressgateError as error:
                comparison = unmeasured(trial.workload, error)
            if comparison:
                waiting.remove(trial)
                yield apply_acceptance(comparison, context.project, None)


def first_look(context: RunContext, workload: Workload, reason: str) -> Comparison:
    """A workload with nothing to be compared with still runs, so that a broken one is not waved through."""
    context.progress(f"{workload.id}: new", 0)
    try:
        sampler = Sampler(context.workers, [context.sides.head(workload)])
        sampler.sample()
    except RegressgateError as error:
        return unmeasured(workload, error)
    head = sampler.tallies[0].evidence()
    comparison = judge(workload.id, workload, Evidence(), head, StoredTest((), head.samples)).comparison
    return replace(
        comparison,
        verdict="new",
        reason=reason,
        compared=(),
        total=comparison.total and replace(comparison.total, verdict=None, threshold=None),
        seconds=round(sampler.seconds, 2),
    )


def wants_another_run(judgement: Judgement, runs: int) -> bool:
    """An alarm that rests on stored times alone must last through every run, since a busy spell may not."""
    failed = {row.metric for row in judgement.comparison.rows if row.verdict == "regressed"}
    rests_on_time = failed == {"time"}
    is_hasty = judgement.suspect and runs < RUNS_TO_REGRESS
    return judgement.in_doubt or rests_on_time or is_hasty or (judgement.hopeful and runs < _RUNS_FOR_A_GAIN)


def _open(context: RunContext, workload: Workload) -> "_Trial | Comparison":
    baseline = load_baseline(context.project.baselines, workload.id)
    if baseline is None:
        return first_look(context, workload, "It has no baseline yet.")
    if changes := definition_changes(baseline.reference.definition, definition_of(workload)):
        return Comparison(
            id=workload.id, verdict="stale", reason=f"Since its baseline, {'; '.join(changes)}."
        )
    return _Trial(context, workload, baseline)


class _Trial:
    """One workload on its way to a verdict."""

    def __init__(self, context: RunContext, workload: Workload, baseline: Baseline) -> None:
        self.workload = workload
        self._context = context
        self._baseline = baseline
        host = this_machine(workload.env)  # the accelerator is not known until a worker has run
        self._records = [r for r in baseline.records if replace(r.machine, accelerator=None) == host]
        # Head is stepped as the baseline was, so that its work is counted at the same iteration.
        warmup = next(filter(baseline.is_current, self._records), baseline.reference).warmup
        side = context.sides.head(replace(workload, warmup=warmup))
        self._sampler = Sampler(context.workers, [side], next((r.loops for r in self._records), None))
        self._head = self._sampler.tallies[0]
        self._replay_failure: str | None = None

    def run(self, run: int, done: float) -> Comparison | None:
        """Sample under the current parents. None asks for another run."""
        self._context.progress(f"{self.workload.id}: run {run + 1}", done)
        for _ in range(PROCESSES_PER_RUN):
            self._sampler.sample(parent=run)
        record = self._baseline.on(this_machine(self.workload.env, self._head.accelerator))
        if record is None and self._head.accelerator is None and self._records:
            used = self._records[0].machine.accelerator
            raise WorkloadError(f"Its baseline ran on {used}, and head's capture shows no accelerator.")
        if record is None or not self._baseline.is_current(record):
            return self._untimed(record)
        judgement = self._judge(record, StoredTest(record.evidence.samples, self._head.samples))
        runs = run + 1
        is_spent = runs == MOST_HEAD_RUNS or (
            runs >= RUNS_TO_REGRESS and self._sampler.seconds > self.workload.budget
        )
        needs_proof = judgement.suspect or (judgement.in_doubt and (is_spent or runs >= _RUNS_IN_DOUBT))
        if needs_proof and (replayed := self._replay(record, judgement.comparison, done)):
            return replayed
        if wants_another_run(judgement, runs) and not is_spent:
            return None
        return _noted(judgement.comparison, *filter(None, [self._replay_failure]))

    def _judge(self, record: Record, test: StoredTest | None) -> Judgement:
        base = record.evidence if test else replace(record.evidence, samples=(), figures=())
        workload = self.workload
        judgement = judge(
            workload.id, workload, base, self._head.evidence(), test, declared=self._context.declared
        )
        comparison = replace(
            judgement.comparison,
            seconds=round(self._sampler.seconds, 2),
            base_commit=record.code.commit,
            libraries=library_changes(record.libraries, self._head.origins.libraries),
        )
        return replace(judgement, comparison=comparison)

    def _untimed(self, outdated: Record | None) -> Comparison:
        reference = self._baseline.reference
        if outdated:
            note = f"This machine's times are older than a change that was measured on {reference.machine}."
        else:
            note = f"The baseline was measured on {reference.machine}."
        return _noted(self._judge(reference, None).comparison, note)

    def _replay(self, record: Record, stored: Comparison, done: float) -> Comparison | None:
        """The verdict of a paired run against the code that the baseline measured, if there can be one."""
        project = self._context.project
        if stored.verdict in ("wrong-output", "error") or self._replay_failure:
            return None
        if stored.libraries or not inputs_unchanged(record.code, project):
            self._replay_failure = "No paired run could check this: libraries or input files have changed."
            return None
        if record.definition.get("build") != definition_of(self.workload).get("build"):
            self._replay_failure = "No paired run could check this: base would get the changed `build:` too."
            return None
        commit = find_exact_commit(record.code, project, baseline_path(project.baselines, self.workload.id))
        if commit is None:
            self._replay_failure = "No paired run could check this: git lacks the baseline's code."
            return None
        try:
            # A program's libraries are not known, and the replay would give base the new ones too.
            if self.workload.run and (files := changed_requirements(self._context.sides.top, commit)):
                self._replay_failure = f"No paired run could check this: {files[0]} has changed."
                return None
            sides = [self._context.sides.base(self.workload, commit), self._context.sides.head(self.workload)]
            paired = settle(self._context, Sampler(self._context.workers, sides), done=done)
        except RegressgateError as error:
            self._replay_failure = f"A paired run to check this failed. {str(error).splitlines()[0]}"
            return None
        if paired.verdict == "inconclusive" and paired.samples < PAIRS_TO_REGRESS:
            self._replay_failure = "No paired run could check this: the budget pays for too few pairs."
            return None
        if paired.verdict in ("pass", "improved"):
            note = f"The stored times look out of date: a paired run against {commit[:10]} found no slowdown."
        else:
            note = f"These figures are from a paired run against {commit[:10]}, the baseline's code."
        return _noted(
            replace(paired, base_commit=commit, seconds=round(paired.seconds + stored.seconds, 2)), note
        )


def _noted(comparison: Comparison, *notes: str) -> Comparison:
    return replace(comparison, notes=(*comparison.notes, *notes))
