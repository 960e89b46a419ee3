"""The versions of libraries, which baselines store and so must not change their spelling."""

import hashlib
import sys
from types import ModuleType, SimpleNamespace

import pytest

from regressgate.worker.imports import find_origins

SOURCE = b"x = 1\n"
DIGEST = hashlib.sha256(SOURCE).hexdigest()[:8]


@pytest.mark.parametrize(
    ("records", "version"),
    [
        ({"shapes-1.2+cpu": b"shapes/__init__.py,,\n"}, "1.2+cpu"),
        ({"other-1": b"caf\xe9.py,,\n", "py_shapes-2.0": b"a.py,,\nshapes/__init__.py,,\n"}, "2.0"),
        ({"shapes-1": b"shapes_extra.py,,\n", "other-1": b"caf\xe9.py,,\n"}, f"0.3 ({DIGEST})"),
    ],
)
def test_a_version_is_the_installers_or_else_holds_a_digest(tmp_path, monkeypatch, records, version):
    files = {f"{name}.dist-info/RECORD": record for name, record in records.items()}
    for name, content in {**files, "shapes/__init__.py": SOURCE}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(content)
    module = ModuleType("shapes")
    module.__file__, module.__version__ = str(tmp_path / "shapes/__init__.py"), "0.3"
    monkeypatch.setitem(sys.modules, "shapes", module)
    origins = find_origins(SimpleNamespace(checkout=tmp_path / "checkout", compile_cache=None), ())
    assert origins.libraries["shapes"] == version
