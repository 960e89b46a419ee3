"""Users' text stays text, whatever it holds and wherever it is shown."""

import csv
import io
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from regressgate.cli.arguments import json_for_stdout
from regressgate.github.annotations import annotations
from regressgate.report import escape
from regressgate.report.markdown import render_markdown
from regressgate.report.tables import diff_table
from regressgate.report.terminal import explain, summary
from tests.report.examples import AWKWARD_NAMES, Rendered, everywhere, regressed

PIECES = st.sampled_from([*AWKWARD_NAMES, *"`|\\ \t*_-+=#<>()[].:'\"!1a", "```", "1. ", "    "])
TEXTS = st.lists(PIECES, min_size=1, max_size=5).map("".join)
UNTIMED = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}  # a busy machine is no fault
seeded = settings(max_examples=150, derandomize=True, database=None, **UNTIMED)
names = pytest.mark.parametrize("name", AWKWARD_NAMES, ids=ascii)

OUR_TAGS = {"h3", "h4", "p", "ul", "li", "strong", "code", "pre", "details", "summary"}
OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}


def assert_inert_markdown(text):
    page = Rendered(render_markdown(everywhere(text)))
    assert set(page.tags) <= OUR_TAGS
    assert not page.open
    assert page.tags.count("td") == Rendered(render_markdown(everywhere("x"))).tags.count("td")
    # GitHub turns these into mentions, links, emoji and maths after rendering, except in code.
    assert not re.search(r"[@#$]|GH-\d|:\w+:", page.prose)


def assert_inert_log(log):
    log.encode()
    assert not re.search(r"[\x00-\x09\x0b-\x1f]|##\[", log)
    assert not [line for line in log.splitlines() if line.lstrip().startswith("::")]


@names
def test_markdown_gains_no_markup_from_a_name(name):
    assert_inert_markdown(name)


@seeded
@given(TEXTS)
def test_markdown_gains_no_markup_from_any_mixture(text):
    assert_inert_markdown(text)


@seeded
@given(TEXTS.filter(lambda text: text.isprintable() and "##" not in text and len(text) < 60))
def test_a_table_cell_shows_the_name_exactly(name):
    page = Rendered(diff_table(regressed(op=name), style="markdown"))
    assert page.code[0] == name
    assert page.tags.count("td") == 3 * page.tags.count("th")


@seeded
@given(TEXTS)
def test_logs_gain_no_workflow_command_or_terminal_escape(text):
    report = everywhere(text)
    assert_inert_log(summary(report))
    assert_inert_log(render_markdown(report))
    for workload in report.workloads:
        assert_inert_log(explain(workload, report))


@names
def test_an_annotation_stays_one_command_with_its_own_properties(name):
    for line in annotations(everywhere(name)):
        assert re.fullmatch(r"::(error|warning|notice) title=[^:,]+(,file=[^:,]+,line=12)?::.+", line)
        assert_inert_log(line.removeprefix("::"))


@pytest.mark.parametrize(("name", "cell"), [('a,"b"\rc\n', r'a,"b"\rc\n'), ("=SUM(A1)", "'=SUM(A1)")])
def test_csv_keeps_a_name_in_one_cell_that_is_no_formula(name, cell):
    rows = list(csv.reader(io.StringIO(diff_table(regressed(op=name), style="csv"), newline="")))
    assert [row[0] for row in rows] == ["op", cell, "aten::bmm", "Total"]


@names
def test_a_name_is_no_command_in_csv_or_json_and_json_keeps_it_whole(name):
    workload = regressed(op=name)
    assert_inert_log(diff_table(workload, labels=(name, "head"), style="csv"))
    assert_inert_log(json_for_stdout(workload))
    assert json.loads(json_for_stdout(workload))["ops"][0]["name"] == name


def test_shortened_names_stay_distinct():
    long = [f"void kernel<{'float, ' * 20}{size}, {'int, ' * 20}>()" for size in (64, 128, 256)]
    short = escape.shorten([*long, escape.clip(long[0], 64), "relu"])
    assert len(set(short.values())) == 5
    assert max(map(len, short.values())) < 70
    assert short["relu"] == "relu"
