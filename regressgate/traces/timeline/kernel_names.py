"""Readable names of GPU kernels."""

import re
from functools import lru_cache

_BUILD = re.compile(r"tmpxft_[0-9a-f]{8}_[0-9a-f]{8}")  # nvcc's process id, in an anonymous namespace
_ANONYMOUS = re.compile(r"\(anonymous namespace\)|<unnamed>")


@lru_cache(maxsize=1 << 14)  # a trace runs the same kernels over and over
def demangle(name: str) -> str:
    """The C++ name. One that will not demangle is kept, less the part that differs from build to build."""
    # Older libraries turn bfloat16 (DF16b) into a wrong type without complaining.
    if name.startswith("_Z") and "DF16b" not in name and "\0" not in name:
        import cxxfilt  # a worker on a CPU does without it

        try:
            return str(cxxfilt.demangle(name))
        except (cxxfilt.Error, OSError, UnicodeError):
            pass
    return _BUILD.sub("tmpxft", name)


def short_name(name: str) -> str:
    """The function alone, without return type, namespaces, template arguments and parameters."""
    outside = []
    depth = 0
    for part in re.split(r"([<>()])", _ANONYMOUS.sub("", name)):
        if part == "(" and depth == 0:
            break
        if part in ("<", "(", ">", ")"):
            depth += 1 if part in "<(" else -1
        elif depth == 0:
            outside.append(part)
    words = "".join(outside).rpartition("::")[2].strip()
    return words.removeprefix("void ") or name
