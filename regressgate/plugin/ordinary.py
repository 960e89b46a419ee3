"""Keeps what a project has set up for its ordinary test runs from hiding workloads, or crashing on them."""

import pytest

from regressgate.plugin.options import is_projects_own, is_typed

# These expect test functions. The workers' pytest still calls them for each benchmark test.
_ITEM_HOOKS = (
    *("collect_file", "itemcollected", "collection_modifyitems", "collection_finish", "deselected"),
    *(f"runtest_{stage}" for stage in ("protocol", "setup", "call", "teardown", "makereport")),
)


def set_aside_filters(config: pytest.Config) -> None:
    """Those in `addopts`, where `-k "not slow"` would leave a workload unjudged in every build."""
    for name in ("keyword", "markexpr"):
        if not is_typed(getattr(config.option, name), config):
            setattr(config.option, name, "")


def set_aside_hooks(plugin: object, config: pytest.Config) -> None:
    """If it is one of the project's own. Its other hooks stay, since they may start and stop things."""
    if not is_projects_own(plugin, config):
        return
    for hook in (getattr(config.pluginmanager.hook, f"pytest_{name}") for name in _ITEM_HOOKS):
        if any(each.plugin is plugin for each in hook.get_hookimpls()):
            hook._remove_plugin(plugin)
