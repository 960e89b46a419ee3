import gc

import pytest

from tests.scratch import Scratch
from tests.wording import wording

__all__ = ["wording"]


@pytest.fixture
def scratch(tmp_path):
    return Scratch(tmp_path / "project")


@pytest.fixture
def no_collections():
    """A collection runs other tests' finalisers and Hypothesis's callback, which cProfile would count."""
    gc.disable()
    yield
    gc.enable()
