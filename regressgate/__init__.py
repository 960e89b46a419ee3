"""A performance gate for CI that names the operator that got slower.

pytest imports this package in every run of every project that has it installed, so it imports nothing: each
public name is loaded when it is first used. docs/python.md describes them.
"""

TYPE_CHECKING = False  # as in `typing`, without importing it
if TYPE_CHECKING:
    from regressgate.api import diff, profile, read_trace, render
    from regressgate.model.errors import RegressgateError
    from regressgate.model.profile import Op, Profile
    from regressgate.model.report import Comparison, Row

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "Op",
    "Profile",
    "RegressgateError",
    "Row",
    "diff",
    "profile",
    "read_trace",
    "render",
]

_TYPES = {
    "Comparison": "report",
    "Row": "report",
    "Op": "profile",
    "Profile": "profile",
    "RegressgateError": "errors",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'regressgate' has no attribute {name!r}")
    from importlib import import_module

    module = f"model.{_TYPES[name]}" if name in _TYPES else "api"
    return getattr(import_module(f"regressgate.{module}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
