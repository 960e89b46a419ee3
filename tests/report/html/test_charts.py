from dataclasses import replace
from itertools import pairwise

import pytest

from regressgate.model.report import Comparison, Row
from regressgate.report.html import charts
from regressgate.report.html.page import render_html
from tests.report.examples import every_kind_of_row, passing, regressed, report_of, timed, total


def test_a_small_threshold_stays_readable_beside_a_huge_change():
    small, large = timed("small", 100, 108), timed("large", 100, 700)
    axis = charts.ChangeAxis([small, large])
    mark = axis.mark(small)
    assert axis.zero + 5 < mark.threshold < mark.estimate < axis.mark(large).estimate < 100
    assert mark.interval[0] < mark.estimate < mark.interval[1]
    assert "0" in dict(axis.ticks()).values()
    assert all(right - left >= 12 for (left, _), (right, _) in pairwise(axis.ticks()))


def test_a_very_wide_interval_is_drawn_open_and_does_not_squeeze_the_rest():
    plain, wide = timed("plain", 100, 108), timed("wide", 100, 110, interval=(-0.2, 5000.0))
    axis = charts.ChangeAxis([plain, wide])
    assert axis.mark(wide).open_ends == (False, True)
    assert axis.mark(plain).open_ends == (False, False)
    assert axis.mark(plain).threshold - axis.zero > 5


def test_growth_from_almost_nothing_is_off_the_chart_and_given_as_a_size():
    grown = timed("aten::empty", 4, 6 * 2**20, metric="memory", unit="bytes", interval=None)
    axis = charts.ChangeAxis([timed("plain", 100, 108), grown])
    assert axis.mark(grown).open_ends == (False, True)
    assert axis.mark(grown).threshold - axis.zero > 20
    assert charts.change_label(grown) == "+6.00 MiB"


def test_the_chart_keeps_the_total_and_every_kind_of_verdict_among_many_ops():
    ops = [timed(f"op{n}", 1e6, 1.01e6) for n in range(50)]
    ops = (timed("slow", 10, 20, "regressed"), *ops, timed("fast", 20, 10, "improved"))
    chart = charts.changes(regressed(ops=ops))
    assert [name for name, _ in chart.rows[:3]] == ["Total", "slow", "fast"]
    assert len(chart.rows) + chart.left_out == 53


def test_the_bars_add_up_to_the_total():
    ops = tuple(timed(f"op{n}", n * 1e6, n * 2e6) for n in range(1, 11))
    bars = charts.times(passing(ops=ops, total=total(100e6, 120e6))).bars
    assert [(bar.name, *bar.labels) for bar in (bars[0], *bars[-2:])] == [
        ("op10", "10.0 ms, 10%", "20.0 ms, 17%"),
        ("3 more ops", "6.00 ms, 6%", "12.0 ms, 10%"),
        ("the rest of the total", "45.0 ms, 45%", "10.0 ms, 8%"),
    ]
    assert sum(bar.widths[1] for bar in bars) / sum(bar.widths[0] for bar in bars) == pytest.approx(1.2, 0.01)


def test_kernels_are_not_added_to_the_host_ops_that_overlap_them():
    chart = charts.times(every_kind_of_row())
    assert [bar.name for bar in chart.bars] == ["gemm_128x64"]
    assert chart.untimed == ["aten::copy_", "aten::bmm", "aten::cat"]


def test_samples_that_agree_are_not_stretched_apart():
    chart = charts.samples(passing(totals=((1000e3, 1001e3), (1002e3, 1003e3))))
    assert max(chart.dots[1]) - min(chart.dots[0]) < 5
    assert chart.summaries == ("2 samples, median 1.00 ms",) * 2


@pytest.mark.parametrize("number", [0.0, -1.0, 5e-324, 1e308, -1e308])
def test_any_number_that_a_report_can_hold_is_drawn_inside_its_chart(number):
    fields = dict.fromkeys(("base", "change", "threshold", "base_count", "confidence"), number)
    row = Row(name="op", domain="cpu", head=-number, interval=(number, -number), verdict="pass", **fields)
    workload = Comparison(
        id="w", verdict="pass", total=replace(row), ops=(row, row), totals=((number,), (-number,))
    )
    mark, dots = charts.changes(workload).axis.mark(row), charts.samples(workload).dots
    assert all(
        0 <= at <= 100 for at in (mark.estimate, mark.threshold or 0, *mark.interval, *dots[0], *dots[1])
    )
    assert "nan%" not in render_html(report_of(workload, workload))
