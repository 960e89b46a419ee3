"""What the commands share."""

import queue

from regressgate.cli import arguments


def test_a_long_read_names_its_file_until_it_ends(tmp_path, monkeypatch):
    file, said = tmp_path / "trace.json", queue.Queue()
    file.write_bytes(bytes(2048))
    monkeypatch.setattr(arguments, "_TELL_EVERY_S", 0.001)
    monkeypatch.setattr(arguments, "warn", lambda _, messages: said.put(*messages))
    with arguments.reading(file):
        first, second = said.get(timeout=60), said.get(timeout=60)
    assert (f"{file} (2.00 KiB)" in first, first != second) == (True, True)
