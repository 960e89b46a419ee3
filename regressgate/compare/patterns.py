"""Which of the user's settings apply to an op."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from regressgate.model.workload import OpRule, Rules


def matches(name: str, patterns: Iterable[str]) -> bool:
    """True if a pattern fits the name. Only `*` and `?` are special: kernel names are full of brackets."""
    return any(fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in patterns)


def rule_for(name: str, rules: Rules) -> OpRule:
    """The rule under the op's exact name, or else under the longest pattern that fits it."""
    fitting = [pattern for pattern in rules.ops if matches(name, [pattern])]
    best = max(fitting, key=lambda pattern: (pattern == name, len(pattern)), default=None)
    return OpRule() if best is None else rules.ops[best]


def threshold_for(name: str, rules: Rules) -> float:
    own = rule_for(name, rules).threshold
    return rules.threshold if own is None else own
