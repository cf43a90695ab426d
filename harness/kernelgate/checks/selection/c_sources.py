"""Digests of a C++ or CUDA file that ignore its comments and its layout.

The host's digest also ignores what only the device runs: the bodies of `__global__` and
`__device__` functions, and the branches of conditionals that need `__CUDA_ARCH__`. The file is not
preprocessed, so `__LINE__` has no value, and an added line changes nothing below it. Whatever is
not plainly device code counts as the host's, such as a function whose qualifier is a macro.
"""

import re
from collections.abc import Iterator, Sequence

import msgspec

from kernelgate.support.files import digest

_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|[^\S\n]+|(?:u8|[uUL])?R"([^\s()\\]{0,16})\(.*?\)\1"|"(?:[^"\\\n]|\\.)*"
    |\.?\d(?:[eEpP][+-]|['\w.])*|'(?:[^'\\\n]|\\.)*'|\w+|(?:(?!/[/*])[-+*/%<>=!&|^.:~?])+|.""",
    re.S | re.X,
)
_CONDITIONAL = re.compile(r"#\s*(if|ifdef|ifndef|elif|elifdef|elifndef|else|endif)\b(.*)", re.S)
_ARCH = r"__CUDA_ARCH(?:_SPECIFIC|_FAMILY_SPECIFIC)?__|__CUDA_ARCH_FEAT_\w+"
_FALSE_ON_HOST = re.compile(rf"defined\(?({_ARCH})\)?|({_ARCH})((>=|==|>)[1-9]\d*)?")
_TRUE_ON_HOST = re.compile(rf"({_ARCH})(<=|!=|<)[1-9]\d*")
# With one of these words in its declaration, host code may depend on a function's body.
_HOST_MAY_READ = re.compile(r"\w*HOST\w*|__host__|constexpr|consteval|auto")
_SPECIFIERS = {"static", "inline", "explicit", "__inline__", "__forceinline__", "__noinline__"}
# A member with one of these words may change how its class is laid out or passed.
_SPECIAL_MEMBER = {"virtual", "operator", "~", "override"}
_VARIABLE = re.compile(r'\bgetenv \( "(\w+)"')
_DEPTH = {"{": 1, "}": -1}


class CSource(msgspec.Struct, frozen=True):
    whole: str
    host: str
    # The environment variables that the file reads by name.
    variables: list[str]


def read_c(data: bytes) -> CSource:
    tokens = list(_tokens(data.decode("latin-1")))
    host = _without_device_functions(list(_without_device_branches(tokens)))
    return CSource(digest(tokens), digest(host), _VARIABLE.findall(" ".join(tokens)))


def _tokens(text: str) -> Iterator[str]:
    """Yields the tokens of a file. A whole directive is one token."""
    directive: list[str] = []
    for match in _TOKEN.finditer(re.sub(r"\\\r?\n", "", text) + "\n"):
        token = match[0]
        is_space = token.isspace() or token.startswith(("//", "/*"))
        if directive and token == "\n":
            yield "".join(directive).rstrip()
            directive = []
        elif directive or token == "#":
            if not (is_space and directive[-1] == " "):
                directive.append(" " if is_space else token)
        elif not is_space:
            yield token


def _on_host(condition: str) -> bool | None:
    """Returns a condition's value in the host's pass, or None if it depends on more than that."""
    for operator, decisive in (("||", True), ("&&", False)):
        if len(parts := _split(condition, operator)) > 1:
            values = list(map(_on_host, parts))
            return decisive if decisive in values else None if None in values else not decisive
    if _FALSE_ON_HOST.fullmatch(condition):
        return False
    if _TRUE_ON_HOST.fullmatch(condition):
        return True
    if negated := re.fullmatch(r"!(defined\(?\w+\)?|\(.*\))", condition):
        value = _on_host(negated[1])
        return None if value is None else not value
    # The first parenthesis must close last, as it does not in `(a)+(b)`.
    is_wrapped = condition.startswith("(") and _split(condition, ")") == [condition[:-1], ""]
    return _on_host(condition[1:-1]) if is_wrapped else None


def _split(condition: str, operator: str) -> list[str]:
    """Splits a condition at each `operator` that no parentheses enclose."""
    parts, depth, start = [], 0, 0
    for at, character in enumerate(condition):
        depth += (character == "(") - (character == ")")
        if not depth and condition.startswith(operator, at):
            parts.append(condition[start:at])
            start = at + len(operator)
    return [*parts, condition[start:]]


def _value_of(kind: str, rest: str) -> bool | None:
    condition = re.sub(r"\s", "", rest)
    if kind.endswith("def"):
        condition = f"{'!' if kind.endswith('ndef') else ''}defined({condition})"
    return True if kind == "else" else None if "?" in condition else _on_host(condition)


class _Conditional(msgspec.Struct):
    # Whether an undecided branch has been kept, so that the directives must be kept too.
    is_kept: bool = False
    # Whether the host surely takes one of the branches so far.
    is_taken: bool = False
    is_skipping: bool = False


def _without_device_branches(tokens: Sequence[str]) -> Iterator[str]:
    stack: list[_Conditional] = []
    for token in tokens:
        found = _CONDITIONAL.match(token)
        if found and found[1].startswith("if"):
            stack.append(_Conditional())
        if not found or not stack:
            if not any(each.is_skipping for each in stack):
                yield token
            continue
        own, is_seen = stack[-1], not any(each.is_skipping for each in stack[:-1])
        if found[1] == "endif":
            yield from ["#endif"] if stack.pop().is_kept and is_seen else []
            continue
        value = False if own.is_taken else _value_of(found[1], found[2])
        own.is_skipping, own.is_taken = value is False, own.is_taken or value is True
        if is_seen and value is None:
            yield f"#{'el' if own.is_kept else ''}{found[1].removeprefix('el')}{found[2]}"
            own.is_kept = True
        elif is_seen and value and own.is_kept:
            yield "#else"


def _without_device_functions(tokens: list[str]) -> list[str]:
    # A macro may hide a brace, and the end of a body is then not known.
    if tokens.count("{") != tokens.count("}"):
        return tokens
    kept: list[str] = []
    at = 0
    while at < len(tokens):
        token, body = tokens[at], None
        # A lambda's body decides what the host captures.
        if token in ("__global__", "__device__") and kept[-1:] != ["]"]:
            body = _body_after(tokens, at)
        start = _start_of_declaration(kept) if body else 0
        signature = tokens[at : body.start] if body else []
        declaration = [*kept[start:], *signature] if body else []
        if not body or (token == "__device__" and any(map(_HOST_MAY_READ.fullmatch, declaration))):
            kept.append(token)
            at += 1
            continue
        if _is_helper(declaration):
            _drop_specifiers(kept, start)
        else:
            kept += [*signature, ";"]
        kept += filter(_outlasts_a_body, tokens[body.start : body.stop])
        at = body.stop
    return kept


def _start_of_declaration(tokens: Sequence[str]) -> int:
    """Returns where the declaration starts that `tokens` ends in."""
    ends = (at for at in range(len(tokens), 0, -1) if tokens[at - 1] in (";", "{", "}"))
    return next(ends, 0)


def _body_after(tokens: Sequence[str], at: int) -> range | None:
    """Returns the body of the function whose qualifier is at `at`, if it surely has one."""
    depth, has_parameters = 0, False
    for start in range(at, len(tokens)):
        token = tokens[start]
        depth += (token == "(") - (token == ")")
        has_parameters |= token == "("
        if token.startswith("#") or (not depth and token in (";", "=", "}")):
            return None
        if token == "{" and not depth:
            return _braces_at(tokens, start) if has_parameters else None
    return None


def _braces_at(tokens: Sequence[str], start: int) -> range | None:
    """Returns the tokens from a brace to its match, unless a conditional makes that uncertain."""
    depth, depths = 0, list[int]()
    for at in range(start, len(tokens)):
        depth += _DEPTH.get(tokens[at], 0)
        if found := _CONDITIONAL.match(tokens[at]):
            if found[1].startswith("if"):
                depths.append(depth)
            elif depths[-1:] != [depth]:
                return None
            elif found[1] == "endif":
                depths.pop()
        if not depth:
            return None if depths else range(start, at + 1)
    return None


def _is_helper(declaration: Sequence[str]) -> bool:
    """Returns whether this declares a `__device__` function that the host cannot notice."""
    if "__global__" in declaration or _SPECIAL_MEMBER.intersection(declaration):
        return False
    own = declaration[declaration.index("__device__") + 1 :]
    # A constructor has no return type before its name.
    return len([each for each in own[: own.index("(")] if each not in _SPECIFIERS]) > 1


def _drop_specifiers(kept: list[str], start: int) -> None:
    while len(kept) > start and kept[-1] in _SPECIFIERS:
        kept.pop()
    if kept[start:] and kept[-1].endswith(">") and "template" in kept[start:]:
        del kept[kept.index("template", start) :]


def _outlasts_a_body(token: str) -> bool:
    return bool(re.match(r"#\s*(define|undef|include|pragma (?!unroll|nounroll))", token))
