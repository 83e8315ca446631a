"""--verify-diagnostics: compares an error with the `// expected-error {{text}}` comments of its input."""

import re
from collections.abc import Iterator

from hlokit.errors import HlokitError
from hlokit.tools.common import line_and_column

_EXPECTATION = re.compile(
    r"expected-(error|warning|remark|note)(-re)? *(?:@([+-]\d+|above|below|unknown))? *\{\{(.*)\}\}"
)


def mismatches(source: bytes, name: str, error: HlokitError | None) -> Iterator[HlokitError]:
    """An error for each expectation that was not met, and for an error that was not expected."""
    lines = source.decode(errors="replace").split("\n")
    place = line_and_column(error, name) if error else None
    for number, line in enumerate(lines, 1):
        if found := _EXPECTATION.search(line):
            severity, is_regex, where, text = found.groups()
            location = f"{name}:{number}:{found.start() + 1}"
            try:
                pattern = re.compile(_pattern(text, bool(is_regex)))
            except re.error as fault:
                raise HlokitError(f"invalid regular expression: {fault.msg}", location) from None
            is_there = (place and place[0]) == _target_line(lines, number, where)
            if error and severity == "error" and is_there and pattern.search(error.message):
                error = None
            else:
                yield HlokitError(f'expected {severity} "{text}" was not produced', location)
    if error:
        yield HlokitError(f"unexpected error: {error.message}", error.location)


def _target_line(lines: list[str], number: int, where: str | None) -> int | None:
    if where == "unknown":
        return None
    if where not in ("above", "below"):
        return number + int(where or 0)
    while 0 < number <= len(lines) and _EXPECTATION.search(lines[number - 1]):
        number += 1 if where == "below" else -1
    return number


def _pattern(text: str, is_regex: bool) -> str:
    parts = re.split(r"\{\{(.*?)\}\}", text) if is_regex else [text]
    return "".join(part if place % 2 else re.escape(part) for place, part in enumerate(parts))
