import importlib
import itertools
import sys
from unittest import mock

from regressgate.worker.imports import ImportWatch

FILES = {
    "project/mine.py": "import lazy_lib\ndef make():\n    return lazy_lib.load()",
    "libs/lazy_lib/__init__.py": "def load():\n    import lazy_lib.models",
    "libs/lazy_lib/models.py": "import heavy_one, heavy_two",
    "libs/heavy_one.py": "",
    "libs/heavy_two.py": "",
}


def test_the_module_that_a_lazy_library_loads_is_named_and_the_users_own_is_not(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for folder in ("project", "libs"):
        monkeypatch.syspath_prepend(tmp_path / folder)
    a_second_an_import = itertools.count(0, 10**9).__next__
    monkeypatch.setattr("regressgate.worker.imports.wall_clock_ns", a_second_an_import)
    watch = ImportWatch()
    with mock.patch.dict(sys.modules):
        importlib.import_module("mine").make()
        assert watch.stop(tmp_path / "project") == {"lazy_lib.models": 2}
    assert watch not in sys.meta_path
