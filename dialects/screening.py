"""Keeps from MLIR the text that would crash it.

Its parsers and printers recurse with no limit, and its bindings abort on a name that is not UTF-8, or that
they cut to nothing at a NUL.
"""

import re
from collections.abc import Iterator

from hlokit.dialects.diagnostics import NAMELESS_FILE
from hlokit.dialects.shapes import MAX_RANK
from hlokit.errors import CompileError

MAX_BRACKETS = 200  # Our own code recurses too, and Python allows it 1,000 frames.
MAX_ALIAS_USES = 1 << 16  # A few aliases that each use the last one twice stand for terabytes.
MAX_AFFINE_LENGTH = 4096  # Each operator in one is a level of recursion.

_STRING = rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_DOTTED_NAME = re.compile(rb'"(\w+\.[\w.]+)"(?=\(\s*[%%)])|%s|//[^\r\n]*|(?<![\w.%%@^])([a-z]\w*+\.[\w.]+)' % _STRING)
_USUAL_NAME = re.compile(rb"(builtin|func|l?mhlo|stablehlo|chlo|sdy|hlokit|jax|tf|xla)\..*|memref\.(de)?alloc|")
# The builtin attributes that MLIR is known to assert on. The last may have more than 2^63 elements.
_ODD_ATTRIBUTES = rb"array\s*<\s*index", rb"sparse\s*<", rb"dense\s*<\s*\[[^>(]*+\(", rb"tensor<(\dx?){19}"
_NON_TENSOR = re.compile(
    _STRING + rb"|= [-+.\w]++ : \w+"  # Strings, and the type of an attribute, are passed over.
    rb"|(\.token|(?:tuple|memref|vector)<|tensor<\*|[>(,:]\s*+(?:[su]?i\d|[bt]?f\d|index\b|none\b|complex<))"
)
_TOKEN = re.compile(
    rb"""(?=[-"/<>(){}[\]\#!\na])(?:
      (?P<ignored> %s | //[^\r\n]* | -> | [<>]= )
    | (?P<shape> <(?=[\d?x]{4096}) )
    | (?P<layout> \[(?=(?:[\s,\d]++|(?<=0)x\w++)*+[bfio]\s*+[,\]])(?=[^]]*?(?:\d{3}|0x)) )
    | (?P<opening> [<({[] )
    | (?P<closing> [>)}\]] )
    | (?P<alias> [#!][\w$.-]++ ) (?P<definition> \s*+=\s*+ )?
    | (?P<op> \n(?=[ \t]*+[\w"%%]) )
    | (?P<affine> affine_(?:map|set)\s*+<(?=(?:->|>=|[^>]){%d}) )
    )"""
    % (_STRING, MAX_AFFINE_LENGTH),
    re.VERBOSE,
)


def screened(text: bytes) -> bytes:
    """The text with U+FFFD for NUL and what is not UTF-8, raw or escaped. No op of ours reads a binary string."""
    text = re.sub(rb"\\(?:\\|00|[89A-Fa-f][0-9A-Fa-f](?:\\[89A-Fa-f][0-9A-Fa-f])*)", _unescaped, _as_utf8(text))
    for place, problem in _problems(text):
        line, column = text.count(b"\n", 0, place) + 1, place - text.rfind(b"\n", 0, place)
        raise CompileError(problem, f"{NAMELESS_FILE}:{line}:{column}")
    return text


def is_unusual(text: bytes) -> bool:
    """Whether it is worth a trial in quarantine. The parsers of upstream's dialects assert on many mistakes."""
    names = {generic or custom for generic, custom in _DOTTED_NAME.findall(text)}
    return not all(map(_USUAL_NAME.fullmatch, names)) or any(re.search(each, text) for each in _ODD_ATTRIBUTES)


def has_non_tensors(text: bytes) -> bool:
    """Whether a value may be no ranked tensor. jaxlib's verifiers take it for one unchecked, in places."""
    return any(_NON_TENSOR.findall(text))


def has_huge_attribute(text: bytes) -> bool:
    """Whether an attribute may repeat one value millions of times. jaxlib's verifiers may make a list of that."""
    return bool(re.search(rb"=\s*+dense\s*+<[^>]{0,80}+>\s*+:\s*+tensor<(?:\dx?){8,}+(?<=x)", text))


def _as_utf8(text: bytes) -> bytes:
    return text.decode(errors="replace").replace("\0", "\ufffd").encode()


def _unescaped(escapes: re.Match[bytes]) -> bytes:
    return escapes[0] if escapes[0] == b"\\\\" else _as_utf8(bytes.fromhex(escapes[0].decode().replace("\\", "")))


def _problems(text: bytes) -> Iterator[tuple[int, str]]:
    """An alias counts as the text that it stands for."""
    aliases: dict[bytes, tuple[int, int]] = {}  # How deep each is, and how many aliases it stands for.
    depth, defined = 0, None
    for token in _TOKEN.finditer(text):
        kind, inner_depth, uses = token.lastgroup, 0, 0
        if kind == "opening":
            depth += 1
        elif kind == "closing":
            depth = max(depth - 1, 0)
        elif kind == "definition" and depth == 0:
            aliases[defined := token["alias"]] = 0, 1
        elif kind == "op" and depth == 0:
            defined = None
        elif kind == "alias":
            inner_depth, uses = aliases.get(token[0], (0, 0))
        elif kind == "shape":  # MLIR takes quadratic time over one.
            yield token.start(), f"this type has too many dimensions: the limit is {MAX_RANK}"
        elif kind == "layout":  # Of a convolution. Its parser makes a list as long as the largest number.
            yield token.start(), f"this layout names too high a dimension: the limit is {MAX_RANK}"
        elif kind == "affine":
            yield token.start(), f"this affine expression is too long: the limit is {MAX_AFFINE_LENGTH} characters"
        if depth + inner_depth > MAX_BRACKETS:
            yield token.start(), f"brackets nest too deeply: the limit is {MAX_BRACKETS}, with aliases written out"
        if defined:
            aliases[defined] = max(aliases[defined][0], depth + inner_depth), aliases[defined][1] + uses
            if aliases[defined][1] > MAX_ALIAS_USES:
                yield token.start(), f"'{defined.decode()}' stands for too many aliases: the limit is {MAX_ALIAS_USES}"
