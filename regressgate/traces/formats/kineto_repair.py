"""Mends the invalid JSON that torch.profiler is known to write. It adds and drops no event.

Once one of these patterns has begun to match it cannot fail, so the time is linear whatever the text.
"""

import json
import re

# Kineto writes names as they are. One ends at the quote before the next key, or before a closing brace.
_NAME_END = r"""(?=\s*,\s*"[\w ]{1,40}"\s*:|\s*\}\s*(?:[,\]}]|\Z))"""
_FAULTY_NAME = re.compile(
    rf"""("(?:name|Call\ stack|Module\ Hierarchy|traceName|labels|kernel_file|kernel_kwargs)"\s*:\s*)
        "(?![^"\\\x00-\x1f]*"{_NAME_END})
        (.*?)(?:("){_NAME_END}|(?="ph"\s*:)|\Z)""",
    re.DOTALL | re.VERBOSE,
)
_TOKEN = re.compile(
    r"""(?P<sound>(?:[^"a-zA-Z-]+|"[^"\\\x00-\x1f]*"){1,1000})
        |(?P<text>"[^"\\\n]*(?:\\.[^"\\\n]*){0,50000}"?)
        |(?<![\w.])(?:N/A|-?nan|NaN|-?inf|-?Infinity)\b""",
    re.VERBOSE,
)
_ESCAPE_OR_FAULT = re.compile(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|[\\\x00-\x1f]')


def repaired(data: bytes) -> bytes:
    """Escapes quotes, backslashes and control characters in text, and makes a bare `N/A` or `nan` null."""
    text = _FAULTY_NAME.sub(_whole_name, data.decode(errors="replace"))
    return _TOKEN.sub(_token, text).encode()


def _whole_name(match: re.Match[str]) -> str:
    try:
        json.loads(f'"{match[2]}"')
    except ValueError:
        if match[3]:  # nothing in it was escaped, so `\n` in a path is no newline
            return match[1] + json.dumps(match[2])
    return match[0]


def _token(match: re.Match[str]) -> str:
    if match["text"]:
        return _ESCAPE_OR_FAULT.sub(lambda found: found[1] or json.dumps(found[0])[1:-1], match[0])
    return match["sound"] or "null"
