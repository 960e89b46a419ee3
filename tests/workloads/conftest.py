"""Opens workloads through the seam, in the test's own process, as a worker would."""

import itertools
import sys
import textwrap
import types
from contextlib import contextmanager

import pytest

from regressgate.model.errors import SettingError
from regressgate.model.subject import Site
from regressgate.model.workload import Workload
from regressgate.profilers import PROFILERS
from regressgate.workloads import KINDS

_numbers = itertools.count()


class RunContext:
    def __init__(self, root, monkeypatch):
        self.root = root
        self._monkeypatch = monkeypatch

    def name(self, function):
        """A `module:function` for a function of the test's."""
        module = types.ModuleType(f"users_code_{next(_numbers)}")
        module.function = function
        self._monkeypatch.setitem(sys.modules, module.__name__, module)
        return f"{module.__name__}:function"

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def site(self, kind, params=(), **settings):
        definition = KINDS.load(kind)
        settings = {key: self.name(value) if callable(value) else value for key, value in settings.items()}
        settings.setdefault("profiler", definition.profilers[0])
        params = (definition.params or dict)(**dict(params))
        scratch = self.root.parent / f"scratch-{next(_numbers)}"
        scratch.mkdir()
        return Site(Workload(id="w", kind=kind, params=params, **settings), self.root, scratch)

    def open(self, kind, params=(), **settings):
        return self._open(self.site(kind, params, **settings))

    def record(self, kind, params=(), **settings):
        site = self.site(kind, params, **settings)
        return PROFILERS.load(site.workload.profiler).open(self._open(site), site)

    def _open(self, site):
        definition = KINDS.load(site.workload.kind)
        definition.check(site.workload, self.root)
        return definition.open(site)


@pytest.fixture
def refused(wording):
    """A block that must raise a SettingError for `key`, in the words of the golden file."""

    @contextmanager
    def expect(key, foreign=None):
        with pytest.raises(SettingError) as caught:
            yield
        assert caught.value.key == key
        wording(caught.value, foreign=foreign)

    return expect


@pytest.fixture
def bench(tmp_path, monkeypatch):
    root = tmp_path / "project"
    root.mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    return RunContext(root, monkeypatch)
