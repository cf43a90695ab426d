"""Finds where a plugin no longer matches the core package that it extends, importing neither."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kernelgate.drift.names import Class, Names, Verdict, is_for_typing
from kernelgate.drift.signatures import mismatch, read_signature, show
from kernelgate.drift.tree import Tree
from kernelgate.report.codes import make_finding, unchecked
from kernelgate.report.model import Finding, PluginMethod, Severity

_CATCHES_IMPORTS = ("ImportError", "ModuleNotFoundError", "Exception")
# Constructors are not compared, because code that instantiates a subclass knows its signature.
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__", "__init_subclass__")


@dataclass(frozen=True)
class Drift:
    findings: tuple[Finding, ...]
    summary: str
    # A later run with this one as its baseline finds the overrides that the core has dropped.
    methods: tuple[PluginMethod, ...]


def find_drift(core: Tree, plugins: Sequence[Tree]) -> Drift:
    findings, imports, overrides = list[Finding](), 0, 0
    methods = list[PluginMethod]()
    for plugin in plugins:
        reader = _Plugin(core, plugin)
        found = [*reader.overrides(), *reader.imports()]
        name = ", ".join(sorted(plugin.top_level - core.top_level)) or plugin.path.name
        if not reader.imported:
            message = f"{name} imports nothing of {', '.join(sorted(core.top_level))}."
            found.append(unchecked("could-not-check", message, "Name a plugin of this core.", name))
        findings += [replace(each, library=name) for each in found]
        methods += reader.methods(name)
        imports, overrides = imports + reader.imported, overrides + reader.overridden
    if unreadable := [file for tree in (core, *plugins) for file in tree.unreadable]:
        message = f"This Python cannot parse {', '.join(unreadable[:3])}."
        findings.append(unchecked("could-not-check", message, "Run kernelgate on a newer one."))
    summary = (
        f"{imports:,} imports and {overrides:,} overrides, against {core.parsed_count:,} of the "
        f"core's {len(core.files):,} modules"
    )
    return Drift(tuple(findings), summary, tuple(methods))


def _imports(
    node: ast.AST, guarded: bool = False
) -> Iterator[tuple[ast.Import | ast.ImportFrom, bool]]:
    """Yields each import, and whether it is guarded: allowed to fail, or run conditionally."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node, guarded
        return
    if isinstance(node, ast.Try):
        kinds = [ast.unparse(each.type) if each.type else "Exception" for each in node.handlers]
        guarded |= any(name in kind for kind in kinds for name in _CATCHES_IMPORTS)
    elif isinstance(node, ast.With):
        guarded |= any("suppress(" in ast.unparse(item) for item in node.items)
    elif isinstance(node, ast.If):
        test = ast.unparse(node.test).lower()
        guarded |= is_for_typing(node) or any(
            word in test for word in ("version", "hasattr", "find_spec")
        )
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
            yield from _imports(child, guarded)


class _Plugin:
    def __init__(self, core: Tree, plugin: Tree) -> None:
        self._core, self._plugin, self._names = core, plugin, Names([plugin, core])
        own = (name for name in plugin.files if name.partition(".")[0] in plugin.top_level)
        # The plugin's entry points lie near its top, so those modules come first.
        ordered = sorted(own, key=lambda name: (name.count("."), name))
        self._modules = {name: parsed for name in ordered if (parsed := plugin.parse(name))}
        self.imported = self.overridden = 0

    def imports(self) -> Iterator[Finding]:
        users: dict[str, list[tuple[str, int]]] = {}
        for module, parsed in self._modules.items():
            for node, guarded in _imports(parsed):
                for gone in self._missing(module, node):
                    if not guarded:
                        users.setdefault(gone, []).append((self._plugin.files[module], node.lineno))
        added = self._added_to_the_core() if users else set()
        for gone, ((file, line), *others) in users.items():
            if gone.rpartition(".")[2] not in added:
                more = f" (and {len(others)} more)" if others else ""
                message = f"{file}:{line}{more} imports {gone}, which the core does not have."
                hint = "Follow the core's change, or pin the core that this plugin is for."
                yield make_finding("plugin-drift", message, gone, hint=hint, file=file, line=line)

    def _missing(self, module: str, node: ast.Import | ast.ImportFrom) -> Iterator[str]:
        if isinstance(node, ast.Import):
            wanted = [(each.name, "*") for each in node.names]
        else:
            wanted = [(self._plugin.absolute(module, node), each.name) for each in node.names]
        for source, name in wanted:
            if source.partition(".")[0] in self._core.top_level:
                self.imported += 1
                if self._names.module(source) is Verdict.MISSING:
                    yield source
                    return
                if name != "*" and self._names.lookup(source, name) is Verdict.MISSING:
                    yield f"{source}.{name}"

    def _added_to_the_core(self) -> set[str]:
        """Returns the names that the plugin may set on a module, as in `core.module.name = x`."""
        return {
            node.attr
            for module, parsed in self._modules.items()
            for node in ast.walk(parsed)
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if isinstance(self._names.evaluate(module, node.value), str)
        }

    @cached_property
    def _used(self) -> set[str]:
        """The names that the plugin calls, and the attributes that it uses.

        Attributes of a call's result, such as `super()`'s, are left out.
        """
        used = set()
        for node in (node for parsed in self._modules.values() for node in ast.walk(parsed)):
            if type(node) is ast.Call and isinstance(node.func, ast.Name):
                used.add(node.func.id)
            elif type(node) is ast.Attribute and not isinstance(node.value, ast.Call):
                used.add(node.attr)
        return used

    def _calls_it_itself(self, owner: str, method: str) -> bool:
        """Returns whether the plugin itself uses the class `owner` and calls its `method`.

        Plugins derive from the core's model layers to reuse their code, and pass them other
        arguments.
        """
        return owner in self._used and (method == "forward" or method in self._used)

    def _classes(self) -> Iterator[tuple[Class, list[Class]]]:
        """Yields each of the plugin's classes, with those of its ancestors that are the core's."""
        for module, parsed in self._modules.items():
            for node in parsed.body:
                if isinstance(node, ast.ClassDef):
                    own = Class(self._plugin, module, node)
                    yield own, [c for c in self._names.ancestors(own) if c.tree is self._core]

    def methods(self, plugin: str) -> Iterator[PluginMethod]:
        """Yields the methods that override one of the core's, and those that it never uses.

        A core may still call a method that no base class has. Python itself calls special methods.
        """
        for own, bases in self._classes():
            for name, method in own.methods.items() if bases else ():
                base = next((each.node.name for each in bases if name in each.methods), "")
                if not name.startswith("__") and (base or name not in self._core.used_attributes):
                    whole = f"{own.node.name}.{name}"
                    yield PluginMethod(whole, plugin, own.file, method.lineno, base)

    def overrides(self) -> Iterator[Finding]:
        for own, bases in self._classes():
            yield from self._compare(own, bases)

    def _compare(self, own: Class, bases: list[Class]) -> Iterator[Finding]:
        # A Protocol says that a method exists, and says little about how it is called.
        bases = [b for b in bases if not any("Protocol" in ast.unparse(n) for n in b.node.bases)]
        for name, method in own.methods.items():
            base = next((each for each in bases if name in each.methods), None)
            if base is None or name in _CONSTRUCTORS:
                continue
            theirs = base.methods[name]
            wanted, given = read_signature(theirs), read_signature(method)
            self.overridden += bool(wanted and given)
            if wanted and given and (fault := mismatch(wanted, given)):
                severity: Severity = "warning" if fault.order_only else "error"
                if not fault.loses_required and self._calls_it_itself(own.node.name, name):
                    severity = "note"
                yield make_finding(
                    "plugin-drift",
                    f"{own.node.name}.{show(method)} overrides {base.node.name}.{show(theirs)} "
                    f"of {base.file}:{theirs.lineno}, and {fault.what}."
                    + (" The plugin makes and calls it itself." if severity == "note" else ""),
                    subject=f"{own.node.name}.{name}",
                    hint="Give the override the core's signature.",
                    file=own.file,
                    line=method.lineno,
                    level=severity,
                )
