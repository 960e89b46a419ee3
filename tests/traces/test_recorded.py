"""What holds for every reader, on files that the real tools wrote. `make_files.py` records them."""

import gzip
import re
import subprocess
import sys
import zipfile

import pytest

from tests.traces.samples import FILES, content, read, written

SOURCES = {
    "torch.json.gz": "torch",
    "onnxruntime.json": "onnxruntime",
    "nsys.sqlite.gz": "nsys-sqlite",
    "nsys.jsonl": "nsys-json",
    "nsys-sum.csv": "nsys-stats",
    "nsys-console.txt": "nsys-stats",
    "cprofile.prof": "cprofile",
    "pytest-benchmark.json": "pytest-benchmark",
    "xnnpack.etdp": "etdump",
}
TEXTS = [name for name in SOURCES if re.search(r"\.(json|csv|txt)", name)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("name", SOURCES)
def test_a_format_is_known_by_its_content(tmp_path, name, pack):
    profile = read(written(tmp_path / "odd name #1?.txt", pack(content(name))))
    assert profile == read(name)
    assert (profile.source, profile.gaps) == (SOURCES[name], ())
    assert profile.ops


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("name", TEXTS)
def test_text_saved_on_windows_reads_the_same(tmp_path, name, encoding):
    text = "\ufeff" * (encoding == "utf-16-be") + content(name).decode().replace("\n", "\r\n")
    assert read(written(tmp_path / "saved", text.encode(encoding))) == read(name)


def test_no_reader_imports_torch():
    program = (
        "import sys, regressgate; from regressgate.cli import main\n"
        "for file in sys.argv[1:]:\n"
        "    assert main(['show', file]) == main(['diff', file, file]) == 0\n"
        "    regressgate.read_trace(file)\n"
        "assert not {'torch', 'executorch', 'onnxruntime'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, *SOURCES], cwd=FILES, check=True, capture_output=True)


def test_the_files_say_nothing_of_the_machine():
    for path in FILES.iterdir():
        data = content(path.name)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                data = b"".join(map(archive.read, archive.namelist()))
        assert not re.search(
            rb'/(home|root|tmp|work|usr|opt|Users)/|PATH=|"(host_name|node)": "[^"]', data
        ), path
