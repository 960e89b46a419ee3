"""Which plan a workload gets, in a real repository. Only one baseline is measured, for all the tests."""

import contextlib
import shutil

import pytest

from regressgate.config.load import load_workloads
from regressgate.config.project import find_project
from regressgate.gate.context import open_context
from regressgate.gate.plan import Done, HeadOnly, Paired, Stored, plan_against_baseline, plan_against_commit
from regressgate.model import notes
from regressgate.model.errors import RegressgateError, WorkloadError
from regressgate.store.baselines import load_baseline
from tests.gate.projects import DEFAULTS, SLOWER, with_baseline
from tests.scratch import Scratch

QUICK = DEFAULTS | {"budget": "1ms"}
BASELINE = "baselines/w.json"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    scratch = Scratch(tmp_path_factory.mktemp("recorded") / "project")
    with_baseline(scratch, budget="1ms")
    return scratch


@pytest.fixture
def project(recorded, tmp_path):
    shutil.copytree(recorded.root, tmp_path / "project")
    return Scratch(tmp_path / "project", init=False)


@contextlib.contextmanager
def opened(scratch):
    project = find_project(scratch.root)
    with open_context(project, lambda doing, done: None) as context:
        yield context, load_workloads(project)


def against_baseline(scratch, side_by_side=False):
    with opened(scratch) as (context, catalog):
        return plan_against_baseline(context, catalog.one("w"), side_by_side=side_by_side)


def against_commit(scratch, commit):
    with opened(scratch) as (context, catalog):
        return {plan.workload.id: plan for plan in plan_against_commit(context, catalog.workloads, commit)}


@pytest.mark.parametrize("side_by_side", [False, True])
def test_without_a_baseline_head_runs_alone(project, side_by_side):
    (project.root / BASELINE).unlink()
    plan = against_baseline(project, side_by_side)
    assert (type(plan), plan.reason) == (HeadOnly, notes.NoBaseline())


def test_a_good_baseline_is_used_whatever_became_of_the_code_and_the_threshold(project):
    project.edit("bench.py", *SLOWER)
    project.declare(QUICK, w={"threshold": "7%"})
    plan = against_baseline(project)
    assert (type(plan), plan.baseline) == (Stored, load_baseline(project.root / "baselines", "w"))
    assert plan.records_of_this_host() == [plan.baseline.reference]


def test_a_stale_baseline_needs_no_sample(project):
    project.declare(QUICK, w={"params": {"size": 2}})
    plan = against_baseline(project)
    assert (type(plan), plan.judgement.verdict) == (Done, "stale")
    assert plan.judgement.reason == notes.DefinitionChanged({}, {"params.size": 2})


@pytest.mark.parametrize("side_by_side", [False, True])
def test_a_damaged_baseline_is_an_error_and_not_a_new_workload(project, side_by_side):
    project.write(BASELINE, (project.root / BASELINE).read_text()[:500])
    plan = against_baseline(project, side_by_side)
    assert (type(plan), plan.judgement.verdict) == (Done, "error")
    assert isinstance(plan.judgement.reason, RegressgateError)
    assert BASELINE in str(plan.judgement.reason)


def test_side_by_side_base_is_the_code_that_the_baseline_measured(project):
    measured = project.git("rev-parse", "HEAD~1")
    project.edit("bench.py", *SLOWER)
    project.commit()
    plan = against_baseline(project, side_by_side=True)
    assert plan == Paired(plan.workload, measured)


def test_side_by_side_without_the_baselines_code_is_an_error(project):
    shutil.rmtree(project.root / ".git")
    project.git("init", "-q")
    plan = against_baseline(project, side_by_side=True)
    assert (type(plan), plan.judgement.verdict, type(plan.judgement.reason)) == (Done, "error", WorkloadError)


def test_against_a_commit_only_a_workload_that_base_lacks_runs_alone(project):
    base = project.git("rev-parse", "HEAD")
    project.declare(QUICK, w={"params": {"size": 2}}, added={})
    plans = against_commit(project, base)
    assert (type(plans["w"]), plans["w"].commit, plans["w"].output_may_differ) == (Paired, base, False)
    assert plans["w"].base.root != project.root
    assert (type(plans["added"]), plans["added"].reason) == (HeadOnly, notes.NotOnBase(is_test=False))


def test_no_workload_is_new_when_bases_files_cannot_be_read(project):
    project.write("configs/workloads.yaml", "regressgate: 1\nworkloads: [")
    base = project.commit()
    project.declare(QUICK, added={})
    assert type(against_commit(project, base)["added"]) is Paired


def test_a_new_baseline_lets_the_output_differ_and_a_removed_one_does_not(project):
    without, having = project.git("rev-parse", "HEAD~1", "HEAD").split()
    assert against_commit(project, without)["w"].output_may_differ
    (project.root / BASELINE).unlink()
    assert not against_commit(project, having)["w"].output_may_differ
