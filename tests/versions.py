"""For tests that need more of a library than its lowest supported version has."""

from importlib.metadata import version

import pytest
from packaging.version import Version


def is_older(library, than):
    return Version(version(library)) < Version(than)


def needs(library, lowest, feature):
    return pytest.mark.skipif(is_older(library, lowest), reason=f"needs {library} {lowest} for {feature}")
