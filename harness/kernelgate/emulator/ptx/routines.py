"""Parses the parameters and the body of one kernel or function."""

import re
from collections.abc import Mapping
from dataclasses import replace

from kernelgate.emulator.errors import BadPtxError, LackingError, check_size
from kernelgate.emulator.ptx.model import (
    WIDTHS,
    Instruction,
    Label,
    Register,
    Routine,
    SourceLine,
    Variable,
)
from kernelgate.emulator.ptx.operands import BraceScope
from kernelgate.emulator.ptx.syntax import NAME, split_list
from kernelgate.emulator.ptx.variables import read_directives, read_variables

MAX_STATEMENTS, MAX_SCOPE_DEPTH = 500_000, 200
HEADER = re.compile(
    r"\.(?P<kind>entry|func)\b\s*+(?:\.attribute\s*+\([^)]*+\)\)?\s*+)?"
    rf"(?:\((?P<results>[^)]*+)\))?\s*+(?P<name>{NAME})\s*+(?:\((?P<parameters>[^)]*+)\))?"
)
_STATEMENT = re.compile(
    r"\s*+(?:(?P<brace>[{}])|\.loc\s(?P<loc>[^\n]*+)"
    rf"|(?P<label>{NAME})\s*+:(?!:)|(?P<text>[^;]*+);)"
)
_INSTRUCTION = re.compile(
    rf"(?:@\s*+(!?\s*+{NAME})\s*+)?([a-z][a-z0-9]*+)((?:\s*+\.[A-Za-z0-9_:]++)*+)(.*)", re.S
)
_PLACE = r"([0-9]{1,9})\s+([0-9]{1,9})\s+([0-9]{1,9})"
_REGISTER = re.compile(rf"({NAME})\s*(?:<\s*([0-9]{{1,9}})\s*>)?")
_IGNORED = (".pragma", ".callprototype", ".calltargets")
_DEEPEST_INLINING = 32

Lines = tuple[SourceLine, ...]


def read_routine(header: re.Match[str], body: str, files: Mapping[int, str]) -> Routine:
    """Parses a routine. `body` is the text between its braces, with comments removed."""
    check_size("statements in one function", body.count(";"), MAX_STATEMENTS)
    reader = _Body(files)
    results, parameters = (
        tuple(each for text in split_list(header[part] or "") for each in reader.declare(text))
        for part in ("results", "parameters")
    )
    reader.read(body.rstrip())
    statements, variables, branch_targets = reader.finish()
    return Routine(
        name=header["name"],
        is_kernel=header["kind"] == "entry",
        results=results,
        parameters=parameters,
        body=statements,
        variables=variables,
        branch_targets=branch_targets,
    )


def last_lines(body: str, files: Mapping[int, str]) -> Lines:
    """Returns the source lines in force at the end of a partial body, reading only its `.loc`s."""
    reader = _Body(files)
    for text in re.findall(r"\.loc\s([^\n]*+)", body):
        reader.locate(text)
    return reader.last_given


class _Body:
    """Parses a routine's body. Operands are resolved last, since a label may follow its use."""

    def __init__(self, files: Mapping[int, str]) -> None:
        self._files = files
        self._scopes = [BraceScope()]
        self._statements: list[Label | tuple[str, BraceScope, Lines, Lines]] = []
        self._variables: dict[str, Variable] = {}
        self._targets: dict[str, tuple[str, BraceScope]] = {}
        self._lines: Lines = ()
        self.last_given: Lines = ()
        self._lines_at: dict[tuple[str, ...], Lines] = {}

    def read(self, text: str) -> None:
        at = 0
        while at < len(text):
            found = _STATEMENT.match(text, at)
            if not found:
                raise BadPtxError("this statement has no end", text[at:])
            at = found.end()
            scope = self._scopes[-1]
            if found["brace"] == "{":
                self._scopes.append(BraceScope(scope, f"#{at}"))
                check_size("nested braces", len(self._scopes), MAX_SCOPE_DEPTH)
            elif found["brace"]:
                if not scope.outer:
                    raise BadPtxError("this brace closes nothing", text[at - 1 :])
                self._scopes.pop()
            elif found["label"]:
                scope.names.add(found["label"])
                self._statements.append(Label(found["label"] + scope.suffix))
            elif found["loc"]:
                self.locate(found["loc"])
            elif statement := (found["text"] or "").strip():
                self._add(statement, scope)

    def _add(self, statement: str, scope: BraceScope) -> None:
        if statement[0] != ".":
            self._statements.append((statement, scope, self._lines, self.last_given))
        elif statement.startswith(".reg"):
            _declare_registers(statement, scope)
        elif statement.startswith(".branchtargets"):
            label = self._statements.pop() if self._statements else None
            if not isinstance(label, Label):
                raise BadPtxError("this list has no label", statement)
            self._targets[label.name] = statement.removeprefix(".branchtargets"), scope
        elif not statement.startswith(_IGNORED):
            self.declare(statement)

    def declare(self, text: str) -> list[Variable]:
        scope = self._scopes[-1]
        declared = read_variables(text)
        scope.names.update(each.name for each in declared)
        unique = [replace(each, name=each.name + scope.suffix) for each in declared]
        self._variables |= {each.name: each for each in unique}
        return unique

    def locate(self, text: str) -> None:
        """Sets the current source lines from a `.loc` directive.

        `inlined_at` names an earlier `.loc`, which may have been inlined too.
        """
        places = re.findall(_PLACE, text[:2000])
        if not places:
            raise BadPtxError("this .loc names no line", text)
        own, *callers = (self._line(*place[:2]) for place in places[:2])
        outer = self._lines_at.get(places[1], callers[0]) if callers else ()
        self._lines = self._lines_at[places[0]] = own + outer[-_DEEPEST_INLINING:]
        self.last_given = self._lines or self.last_given

    def _line(self, file: str, line: str) -> Lines:
        known = int(file) in self._files and int(line)
        return (SourceLine(self._files[int(file)], int(line)),) if known else ()

    def finish(
        self,
    ) -> tuple[tuple[Instruction | Label, ...], dict[str, Variable], dict[str, tuple[str, ...]]]:
        body = (s if isinstance(s, Label) else _instruction(*s) for s in self._statements)
        targets = {
            name: tuple(scope.look_up(label).name for label in split_list(text))
            for name, (text, scope) in self._targets.items()
        }
        return tuple(body), self._variables, targets


def _declare_registers(text: str, scope: BraceScope) -> None:
    words, _, rest = read_directives(text)
    if len(words) > 2:
        raise LackingError("vector registers")
    for declarator in split_list(rest):
        found = _REGISTER.fullmatch(declarator)
        if not found or words[-1] not in WIDTHS:
            raise BadPtxError("this declares no register", text)
        if found[2]:
            scope.ranges[found[1]] = WIDTHS[words[-1]], int(found[2])
        else:
            scope.registers[found[1]] = WIDTHS[words[-1]]


def _instruction(text: str, scope: BraceScope, lines: Lines, blamed: Lines) -> Instruction:
    found = _INSTRUCTION.fullmatch(text)
    if not found:
        raise BadPtxError("this is no instruction", text)
    guard = scope.operand(found[1]) if found[1] else None
    if guard is not None and not (isinstance(guard, Register) and guard.bits == 1):
        raise BadPtxError("this guard is no predicate", text)
    modifiers = tuple("".join(found[3].split()).split(".")[1:])
    operands = tuple(map(scope.operand, split_list(found[4])))
    return Instruction(found[2], modifiers, operands, guard, lines, blamed)
