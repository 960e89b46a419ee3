"""The page of plots in real Chromium, and the same history in the terminal."""

from dataclasses import replace

from regressgate.cli import main
from regressgate.history.store import add_run
from tests.history.histories import assert_golden, commit_id, history, step
from tests.report.html.test_page import CONTRAST, browser, visit  # noqa: F401

HOSTILE = '</title></svg><img src="x"><script>alert(1)</script>\x1b[31m\n::error::boom'


def test_the_page_shows_the_marks_and_keeps_users_text_as_text(visit, tmp_path, capsys):  # noqa: F811
    for run in history({"aten::gelu": step(30), "aten::add": lambda commit: 1.005**commit}, name=HOSTILE):
        [workload] = run.workloads
        readings = tuple(replace(r, name=HOSTILE) if r.name == "aten::gelu" else r for r in workload.readings)
        workloads = (replace(workload, readings=readings),)
        add_run(tmp_path / "store", replace(run, subject=HOSTILE, machine=HOSTILE, workloads=workloads))

    assert main(["history", "--store", str(tmp_path / "store"), "--html", str(tmp_path / "page.html")]) == 0

    text = capsys.readouterr().out
    assert f"{commit_id(29)[:10]}..{commit_id(30)[:10]}" in text
    assert "\x1b" not in text
    assert "\n::error" not in text
    page = visit(tmp_path / "page.html", viewport={"width": 360, "height": 700})
    assert_golden("headline", page.inner_text("h1") + "\n")
    assert [page.locator(part).count() for part in ("figure", "line.step", "rect.creep")] == [5, 1, 1]
    assert page.locator("img, script").count() == 0
    assert "<script>alert(1)</script>" in page.inner_text("h2")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        contrast, lightness = page.evaluate(CONTRAST)
        assert (contrast >= 4.5, lightness > 0.5) == (True, scheme == "light")
