"""symbols: will the dynamic linker resolve every symbol, on the user's torch, glibc and driver?"""

import re
from collections.abc import Iterator
from dataclasses import replace

from kernelgate.binary import families
from kernelgate.binary.elf import Import
from kernelgate.binary.linker import DRIVER_LIBRARIES
from kernelgate.binary.names import base_name, demangle, qualified_name, shorten
from kernelgate.binary.package import Binary, is_torch
from kernelgate.binary.torch import Torch
from kernelgate.checks.framework.check import Check, Outcome
from kernelgate.checks.framework.context import Context, Facts
from kernelgate.checks.subject.installation import Installation
from kernelgate.checks.symbols import version_claims
from kernelgate.checks.symbols.culprits import Culprits
from kernelgate.report.codes import make_finding
from kernelgate.report.model import Finding
from kernelgate.support.text import count, listing


def run(context: Context) -> Outcome:
    context.require_a_library()
    installed, binaries = context.installed, context.used_binaries
    alternatives = tuple(binary.path for binary in context.binaries if binary not in binaries)
    culprits = Culprits(context.facts.build) if context.facts.build else None
    findings = []
    for binary in binaries:
        context.say(f"resolving {binary.path}")
        found = [*_libraries(installed, binary), *_symbols(context, binary, culprits)]
        findings += [replace(finding, library=binary.path) for finding in found]
    findings += version_claims.findings(context)
    if context.environment.torch is None and any(binary.uses_torch for binary in binaries):
        message = f"torch's symbols were not checked: {context.environment.without_torch}."
        hint = "Pass --torch with the folder or wheel of the torch that it is for."
        findings.append(make_finding("torch-not-checked", message, hint=hint))
    if alternatives:
        message = (
            f"Not checked, as made for another CUDA or accelerator: {listing(alternatives, 2)}."
        )
        findings.append(make_finding("alternative-backend", message, items=alternatives))
    symbols = sum(len(binary.elf.imports) for binary in binaries)
    torch = context.environment.torch
    against = f"against torch {torch.version}" if torch else "without torch"
    summary = f"{count(symbols, 'symbol')} of {count(len(binaries), 'library')}, {against}"
    return Outcome(
        "static", summary, findings, facts=Facts(floors=tuple(version_claims.measure(context)))
    )


def _is_users(installed: Installation, library: str) -> bool:
    """Returns whether a user's machine has `library`, although this machine does not."""
    if library in DRIVER_LIBRARIES or families.is_system_library(library):
        return True
    if installed.environment.torch is None:
        return families.is_torch_library(library) or families.is_cuda_library(library)
    return library in installed.linker.assumed


def _libraries(installed: Installation, binary: Binary) -> Iterator[Finding]:
    closure, torch = installed.resolve(binary).closure, installed.environment.torch
    # Another CUDA's library counts as missing even if this machine has it: a user's would not.
    foreign = [n for n in installed.other_cuda(binary) if n in (*closure.missing, *closure.system)]
    majors = sorted({str(families.cuda_major(name)) for name in foreign})
    promised = any(re.match(rf"nvidia.*cu{m}\b", r) for m in majors for r in installed.lacking)
    if foreign and torch and not promised:
        yield make_finding(
            "missing-library",
            f"It needs {listing(foreign)} from CUDA {' and '.join(majors)}, but torch "
            f"{torch.version} brings CUDA {torch.cuda}.",
            subject=foreign[0],
            hint=f"Build it with CUDA {torch.cuda_major}, or use a torch for CUDA {majors[0]}.",
            items=tuple(foreign),
        )
    certain = installed.environment.overlays is not None and not installed.lacking
    for name in closure.missing:
        if name in foreign or _is_users(installed, name):
            continue
        if file := closure.left_behind.get(name):
            yield make_finding(
                "missing-library",
                f"It needs {file.name}, which is not in the wheel. It is found here only by the "
                f"absolute path {file.parent}, which a user's machine does not have.",
                subject=file.name,
                hint="Put it into the wheel, and link with -Wl,-rpath,$ORIGIN or run auditwheel.",
            )
            continue
        fatal = certain or families.is_torch_library(name)
        doubt = "" if fatal else " A requirement, or the user's system, may bring it."
        yield make_finding(
            "missing-library",
            f"It needs {name}, which is not in the wheel, beside torch or on this machine.{doubt}",
            subject=name,
            hint="Bundle it, or require a package that has it. If users install it themselves, "
            "install it here too.",
            level="error" if fatal else "warning",
        )


def _is_certainly_undefined(installed: Installation, binary: Binary, symbol: Import) -> bool:
    """Returns whether `symbol` is undefined on a user's machine too.

    The result is False if something that this machine lacks could define the symbol.
    """
    missing = installed.resolve(binary).closure.missing
    if symbol.library in missing or families.is_system_library(symbol.library):
        return False  # A missing library has its own finding; version_claims.py checks the rest.
    if driver := families.driver_library(symbol.name):
        return driver not in missing
    if families.is_python_symbol(symbol.name):
        return installed.is_for_this_python(binary)
    absent = [name for name in missing if name not in DRIVER_LIBRARIES]
    if families.is_torch_symbol(symbol.name):
        return installed.environment.torch is not None
    if families.is_own_cxx_symbol(symbol.name):
        known = (families.is_torch_library, families.is_cuda_library, families.is_system_library)
        return all(any(test(name) for test in known) for name in absent)
    return not absent


def _symbols(context: Context, binary: Binary, culprits: Culprits | None) -> Iterator[Finding]:
    installed, torch = context.installed, context.environment.torch
    resolution = installed.resolve(binary)
    groups: dict[str, list[str]] = {}
    torchs = []
    for symbol in sorted(resolution.undefined, key=lambda symbol: symbol.name):
        if not _is_certainly_undefined(installed, binary, symbol):
            continue
        readable = demangle(symbol.name)
        ours = culprits and culprits.dropped(base_name(readable))
        if families.is_torch_symbol(symbol.name) and not ours:
            torchs.append(readable)
        else:
            key = families.driver_library(symbol.name) or qualified_name(readable)
            groups.setdefault(key, []).append(symbol.name)
    if torchs and torch:
        yield _another_torch(installed, torch, binary, torchs)
    for names in groups.values():
        yield _undefined(context, names, culprits)
    # A sibling library in the wheel may hold a copy of a symbol that really comes from a library
    # that this machine lacks.
    taken = {
        symbol.name: resolution.from_siblings[symbol.name]
        for symbol in binary.elf.imports
        if symbol.name in resolution.from_siblings
        and _is_certainly_undefined(installed, binary, symbol)
    }
    if taken:
        siblings = sorted({sibling.path for sibling in taken.values()})
        yield make_finding(
            "sibling-symbol",
            # Python loads an extension module with RTLD_LOCAL, unless it is told otherwise.
            f"It takes {count(len(taken), 'symbol')} from {listing(siblings)} "
            "without linking it, so the package must load that first, with RTLD_GLOBAL.",
            hint="Link that library, or build the defining file into this one too.",
            items=tuple(map(demangle, taken)),
            level="warning" if any(sibling.module for sibling in taken.values()) else "note",
        )


def _another_torch(
    installed: Installation, torch: Torch, binary: Binary, names: list[str]
) -> Finding:
    """Makes one finding for all the symbols that a library needs and this torch lacks."""
    old = [name for name in names if re.search(r"std::(string\b|basic_string<|list<)", name)]
    new = [name for name in names if "std::__cxx11::" in name]
    torch_is_new = any(
        "St7__cxx11" in name for name in installed.linker.loaded_exports("libc10.so")
    )
    if old and torch_is_new:
        cause = "with the old C++ ABI (_GLIBCXX_USE_CXX11_ABI=0), and this torch has the new one"
    elif new and not torch_is_new:
        cause = "with the new C++ ABI (_GLIBCXX_USE_CXX11_ABI=1), and this torch has the old one"
    elif not binary.uses_torch:
        cause = "without linking torch's libraries, or against another torch"
    else:
        pins = [
            f" (it asks for {r})" for r in installed.package.requires if is_torch(r) and r.specifier
        ]
        cause = f"against another torch{''.join(pins[:1])}, or without linking a library of torch"
    example = min(old or names, key=len)
    return make_finding(
        "undefined-symbol",
        f"torch {torch.version} does not define {count(len(names), 'symbol')} that it needs, such "
        f"as {shorten(example)}. It was built {cause}.",
        subject=example,
        hint="Rebuild it against this torch, or use the torch that it was made for.",
        items=tuple(names),
    )


def _undefined(context: Context, symbols: list[str], culprits: Culprits | None) -> Finding:
    names = [demangle(symbol) for symbol in symbols]
    name, target = base_name(names[0]), context.target
    users = culprits.references(symbols[0], name) if culprits else []
    dropped, compiled = (culprits.dropped(name), culprits.compiled(name)) if culprits else ([], [])
    more = f" (and {len(names) - 1:,} more like it)" if len(names) > 1 else ""
    who = listing([str(place) for place in users], 3) or "The library"
    message = f"{who} refers to {shorten(names[0])}{more}, which nothing defines on {target}."
    hint = (
        "Register the op's impl in the .cu that defines it, and keep only its schema in the "
        "bindings, so that both leave the build together."
    )
    if driver := families.driver_library(symbols[0]):
        message += f" It is a driver function, and the library does not link {driver}."
        hint = f"Link with -l{driver[3:].partition('.')[0]}, or fetch the function at run time."
    elif families.is_python_symbol(symbols[0]):
        hint = "Build it for this version of Python."
    elif dropped:
        message += f" {dropped[0].file} defines it, but was left out of this target's build."
        if users and users[0].condition:
            hint += f" Or make {users[0].condition} hold only when {dropped[0].file} is built."
    elif compiled:
        message += (
            f" {compiled[0]} has a definition, but it is compiled out, has another signature or "
            "linkage, or goes into another library."
        )
    else:
        hint = f"Link the file that defines it, or stop referring to it. {hint}"
    return make_finding(
        "undefined-symbol",
        message,
        subject=names[0],
        hint=hint,
        file=users[0].file if users else "",
        line=users[0].line if users else 0,
        items=tuple(names) if len(names) > 1 else (),
    )


CHECK = Check(
    "symbols", run, needs=("build",), in_fast=True, in_release=True, in_audit=lambda _: True
)
