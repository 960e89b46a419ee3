import importlib
import itertools
import sys
from unittest import mock

from regressgate.model.sample import Imported
from regressgate.worker.import_times import ImportWatch

FILES = {
    "project/mine.py": "import lazy_lib\ndef make():\n    return lazy_lib.load()",
    "libs/lazy_lib/__init__.py": "def load():\n    import lazy_lib.models",
    "libs/lazy_lib/models.py": "import heavy_one, heavy_two",
    "libs/heavy_one.py": "",
    "libs/heavy_two.py": "",
}


def test_time_goes_to_the_users_module_or_to_the_library_module_that_it_asked_for(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for folder in ("project", "libs"):
        monkeypatch.syspath_prepend(tmp_path / folder)
    a_second_a_reading = itertools.count(0, 10**9).__next__
    monkeypatch.setattr("regressgate.worker.import_times.wall_clock_ns", a_second_a_reading)
    project, usual = tmp_path / "project", importlib._bootstrap._find_and_load_unlocked
    watch = ImportWatch()
    with mock.patch.dict(sys.modules):
        importlib.import_module("mine").make()
        assert set(watch.stop(project, project)) == {
            Imported("mine", 2 * 10**9, file="mine.py"),
            Imported("lazy_lib", 10**9, is_library=True, file="mine.py"),
            Imported("lazy_lib.models", 5 * 10**9, is_library=True),
        }
    assert (watch.total_ns, importlib._bootstrap._find_and_load_unlocked) == (8 * 10**9, usual)
