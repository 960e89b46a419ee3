from dataclasses import replace

import pytest

from regressgate.cli import main
from regressgate.model.errors import RegressgateError
from regressgate.report.markdown import render_markdown
from regressgate.store.reports import load_report, save_report
from tests.report.examples import BASE, HEAD, passing, regressed, report_of
from tests.store.records import DECODERS_WORDS

FIRST = report_of(passing("b"), shard=(1, 2), notes=("Shared.",), machine="One")
SECOND = report_of(passing("a"), shard=(2, 2), notes=("Shared.",), machine="Another")


@pytest.fixture
def merge(tmp_path):
    def run(*reports):
        for number, report in enumerate(reports):
            save_report(tmp_path / f"shard-{number}", report)
        status = main(["merge", *map(str, sorted(tmp_path.iterdir())), "-o", str(tmp_path / "merged")])
        merged = load_report(tmp_path / "merged")
        assert status == (0 if merged.passed else 1)
        assert (tmp_path / "merged/report.md").read_text("utf-8") == render_markdown(merged)
        return merged

    return run


def test_shards_join_into_one_report_however_often_it_is_done(merge):
    merged = merge(SECOND, FIRST)
    assert merged == report_of(
        passing("a"), passing("b"), notes=("Shared.",), machine="One; Another", machines=("One", "Another")
    )
    assert merge() == merged


def test_an_empty_shard_is_fine(merge):
    assert merge(FIRST, report_of(shard=(2, 2), base_commit=None)).passed


@pytest.mark.parametrize(
    "change", [{"workloads": (regressed(),)}, {"complete": False}, {"errors": ("Broke.",)}]
)
def test_one_bad_shard_fails_the_whole_even_if_it_claims_to_have_passed(merge, change):
    assert not merge(FIRST, replace(SECOND, **change)).passed


@pytest.mark.parametrize(
    "reports",
    [
        [FIRST],
        [replace(FIRST, shard=(2, 3))],
        [FIRST, FIRST, SECOND],
        [FIRST, replace(SECOND, head_commit="f" * 40)],
        [FIRST, replace(SECOND, base_commit="f" * 40)],
        [FIRST, replace(SECOND, mode="stored")],
        [FIRST, replace(SECOND, shard=(2, 3))],
        [FIRST, replace(SECOND, workloads=FIRST.workloads)],
        [report_of(shard=(1, 1))],
    ],
    ids=[
        "one missing",
        "two missing",
        "twice",
        "heads",
        "bases",
        "modes",
        "counts",
        "shared workload",
        "no workload",
    ],
)
def test_shards_that_are_not_one_whole_run_fail(merge, reports, wording):
    merged = merge(*reports)
    assert not merged.passed
    wording(
        merged.errors[0]
        .replace(HEAD[:10], "<head>")
        .replace(BASE[:10], "<base>")
        .replace("f" * 10, "<other>")
    )


def test_a_damaged_shard_is_named_and_replaces_an_earlier_pass(merge, tmp_path, wording):
    assert merge(FIRST, SECOND).passed
    (tmp_path / "shard-1/report.json").write_text('{"format": 1, "work')
    wording(merge().errors[-1], foreign=DECODERS_WORDS)


def test_a_folder_of_shards_can_take_their_merged_report_more_than_once(tmp_path):
    save_report(tmp_path / "first", FIRST)
    save_report(tmp_path / "second", SECOND)
    assert [main(["merge", str(tmp_path), "-o", str(tmp_path)]) for _ in range(2)] == [0, 0]


def test_a_report_file_in_place_of_its_folder_is_refused_with_the_fix(tmp_path, wording):
    save_report(tmp_path, FIRST)
    with pytest.raises(RegressgateError) as caught:
        load_report(tmp_path / "report.json")
    wording(caught.value)
