"""Calls the function that a workload's `factory` names."""

import inspect
from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Any

from regressgate.model.errors import SettingError, suggest
from regressgate.model.workload import Workload


def resolve_function(key: str, name: str) -> Callable[..., Any]:
    """The function that the setting `key` names. An error in its module keeps its own traceback."""
    function: object = resolve_name(name)
    if not callable(function):
        raise SettingError(key, f"'{name}' is not a function. Write it as module:function.")
    return function


def call_factory(workload: Workload, arguments: Mapping[str, Any], key: str = "params") -> Any:
    """What the factory returns. One that has a `device` parameter is given the workload's."""
    name = workload.factory or ""
    factory = resolve_function("factory", name)
    try:
        signature = inspect.signature(factory)
    except ValueError:  # a compiled function need not have one
        return factory(**arguments)
    if "device" in signature.parameters:
        arguments = {"device": workload.device, **arguments}
    known = signature.parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
        for word in arguments:
            if word not in known:
                raise SettingError(f"{key}.{word}", f"{name} has no such parameter. {suggest(word, known)}")
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise SettingError(key, f"they do not fit {name}{signature}: {error}.") from None
    return factory(**arguments)
