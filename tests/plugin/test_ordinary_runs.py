"""What a project has set up for its ordinary test runs neither hides a workload nor crashes on one."""

import pytest

from regressgate.model.notes import NotSelected
from regressgate.report.notes import text_of
from tests.gate.projects import DEFAULTS

ALL = ["configs/workloads.yaml::fast", "configs/workloads.yaml::slow", "tests/test_a.py::test_it"]
HOOKS = """
    def pytest_collection_modifyitems(items):
        items.sort(key=lambda item: item.module.__name__)

    def pytest_itemcollected(item):
        item.obj
"""


@pytest.fixture
def project(scratch):
    scratch.declare(DEFAULTS, fast={}, slow={})
    scratch.write("tests/test_a.py", "def test_it(benchmark): ...")
    return scratch


def collected(project, *arguments):
    outcome = project.pytest("--regressgate", "--collect-only", "-q", *arguments)
    assert outcome.status == 0, outcome.text
    return [line for line in outcome.stdout.splitlines() if "::" in line]


def test_only_what_is_said_for_this_run_selects_workloads(project):
    project.write("pytest.ini", "[pytest]\naddopts = tests -k 'not slow' -m unit")
    assert collected(project) == ALL
    project.env["PYTEST_ADDOPTS"] = "-kfast"
    assert collected(project) == ALL[:1]


def test_an_ignored_folder_of_workloads_is_judged_beside_the_tests(project):
    project.write("pytest.ini", "[pytest]\nnorecursedirs = configs")
    assert collected(project, "--regressgate-with-tests") == ALL


def test_the_report_names_the_workloads_that_a_path_left_out(project):
    outcome = project.gate("tests")
    assert text_of(NotSelected(("fast", "slow"))) in outcome.report["notes"]


def test_workers_get_an_option_in_a_group_of_the_projects_and_not_its_warning_filters(project, wording):
    project.write("pytest.ini", "[pytest]\nfilterwarnings = error")  # an unused fixture warns
    project.write(
        "conftest.py", "def pytest_addoption(parser):\n    parser.getgroup('ours').addoption('--size')"
    )
    project.write(
        "tests/test_a.py", "def test_it(benchmark, pytestconfig):\n    assert pytestconfig.option.size == '3'"
    )
    project.commit()
    outcome = project.gate("--size=3", "tests", against="HEAD")
    assert outcome.verdicts[ALL[2]] == "skipped", outcome.text  # it passed, and timed nothing
    wording(outcome.workload(ALL[2])["reason"])


def test_hooks_that_expect_test_functions_do_not_get_workloads(project):
    project.write("tests/conftest.py", HOOKS)
    project.write("configs/conftest.py", HOOKS)  # loaded only during collection
    assert collected(project) == ALL
