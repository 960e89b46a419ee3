"""Each output beside its expected text."""

from pathlib import Path

import pytest

from regressgate.model.profile import Op, Profile
from regressgate.report.markdown import render_markdown
from regressgate.report.tables import diff_table, profile_table
from regressgate.report.terminal import explain, summary
from tests.expected import expected
from tests.report.examples import every_kind_of_row, every_verdict, passing, report_of

PROFILE = Profile(
    "torch",
    (
        Op("aten::linear", "cpu", 6, 40e3, 2.04e6, 0),
        Op("aten::addmm", "cpu", 6, 2e6, 2e6, 393_216),
        Op("aten::relu", "cpu", 0.5, 700, 700, None),
        Op("gemm", "kernel", 1200, 1.5e9, 1.5e9, None),
    ),
)

OUTPUTS = {
    "diff.txt": lambda: diff_table(every_kind_of_row()),
    "diff.md": lambda: diff_table(every_kind_of_row(), style="markdown", labels=("eager", "compiled")),
    "diff.csv": lambda: diff_table(every_kind_of_row(), style="csv"),
    "profile-self.txt": lambda: profile_table(PROFILE),
    "profile-total.md": lambda: profile_table(PROFILE, by="total", style="markdown", rows=3),
    "profile.csv": lambda: profile_table(PROFILE, style="csv"),
    "explain.txt": lambda: "\n\n".join(explain(each, every_verdict()) for each in every_verdict().workloads),
    "summary.txt": lambda: summary(every_verdict()),
    "report.md": lambda: render_markdown(every_verdict()),
    "report-pass.md": lambda: render_markdown(report_of(passing())),
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_output_matches_its_golden_file(name):
    path = Path(__file__).with_name("golden") / name
    text = OUTPUTS[name]().removesuffix("\n") + "\n"
    assert text == expected(path, text)
