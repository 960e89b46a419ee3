"""Text beside its expected copy. `UPDATE_GOLDEN=1` rewrites the copies, for review in the diff."""

import os


def expected(path, text):
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text, encoding="utf-8")
    return path.read_text(encoding="utf-8")
