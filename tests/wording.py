"""The fixture `wording`, which pins messages in `golden/<test file>.json` beside the test.

Tests assert an error's type and fields; only these files hold its words. `UPDATE_GOLDEN=1`, without `-n`,
writes them. Delete a file first to drop the entries of tests that are gone.
"""

import itertools
import json
import re

import pytest

from tests.expected import expected


@pytest.fixture
def wording(request, tmp_path):
    path = request.path.with_name("golden") / f"{request.path.stem}.json"
    numbers = itertools.count(1)

    def check(*messages, foreign=None):
        """`foreign` is a pattern for the words of a library or the system, which are left out."""
        text = "\n".join(map(str, messages))
        text = text.replace(str(tmp_path), "<tmp>").replace(str(request.config.rootpath), "<root>")
        text = re.sub(foreign, "<...>", text) if foreign else text
        assert text
        key = f"{request.node.name} {next(numbers)}"
        pinned = json.loads(path.read_bytes()) if path.exists() else {}
        updated = json.dumps(pinned | {key: text}, indent=1, sort_keys=True) + "\n"
        assert text == json.loads(expected(path, updated)).get(key)

    return check
