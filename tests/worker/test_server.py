"""What a worker makes of a subject's own figures."""

import pytest

KIND = """
import itertools
from regressgate.model.metric import Metric
from regressgate.model.subject import Subject
from regressgate.workloads import Kind

SCORE, calls = Metric("score", "points"), itertools.count()

class Scored(Subject):
    def __init__(self, site):
        self.code = site.workload.params["code"]
    def call(self):
        return sum(range(1000))
    def read_metrics(self, iteration_ns):
        return eval(self.code)

KIND = Kind(open=Scored, profilers=("none",))
"""
FAULTS = {
    "{SCORE: float('nan')}": "metric-error",
    "{SCORE: -1}": "metric-error",
    "{SCORE: '3'}": "metric-error",
    "{'score': 3}": "metric-error",
    "{Metric('time', 's'): 3}": "metric-error",
    "{SCORE: 3} if next(calls) % 2 else {}": "incomplete-capture-error",
}


@pytest.fixture
def with_kind(scratch):
    scratch.write("../site/scored.py", KIND)
    scratch.write("../site/scored-1.dist-info/METADATA", "Name: scored\nVersion: 1\n")
    scratch.write(
        "../site/scored-1.dist-info/entry_points.txt", "[regressgate.kinds]\nscored = scored:KIND\n"
    )
    scratch.add_to_path(scratch.root.parent / "site")
    return scratch


def test_a_figure_that_cannot_be_judged_is_an_error_of_its_workload(with_kind):
    with_kind.declare(
        {"kind": "scored"}, **{f"w{at}": {"params": {"code": code}} for at, code in enumerate(FAULTS)}
    )
    outcome = with_kind.gate(against=with_kind.commit())
    found = [(each["verdict"], each["reason_type"]) for each in outcome.report["workloads"]]
    assert found == [("error", fault) for fault in FAULTS.values()], outcome.text
