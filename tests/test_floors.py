"""The lowest versions that are written outside pyproject.toml, where .ci/lowest does not read them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def versions(name, operator):
    return set(re.findall(rf"([\w-]+){operator}([\d.]+)", (ROOT / name).read_text("utf-8")))


def test_the_actions_light_install_has_the_packages_floors():
    light = versions("action.yml", ">=")
    assert light and light <= versions("pyproject.toml", ">=")


def test_ci_runs_executorch_at_its_floor():
    floor = dict(versions("pyproject.toml", ">="))["executorch"]
    assert ("executorch", floor) in versions(".ci/requirements.txt", "==")
