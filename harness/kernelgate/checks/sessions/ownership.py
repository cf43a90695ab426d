"""Tells the launches of the project's own kernels from those of other packages."""

import os
from collections import Counter
from pathlib import Path

from kernelgate.checks.framework.context import Context
from kernelgate.checks.sessions.launch_findings import is_someone_elses, is_torchs
from kernelgate.virtual.host.record import Record


def all_but_torchs(record: Record) -> Counter[tuple[str, str]]:
    return Counter({key: n for key, n in record.launches.items() if not is_torchs(key[0])})


def own_launches(context: Context, record: Record) -> Counter[tuple[str, str]]:
    """Counts the launches of the project's own kernels, by library and kernel name.

    A project with no library owns every kernel but torch's. In any other, a kernel that is compiled
    at run time is the project's if its package or its tests launched it.
    """
    package = context.installed.package
    if not package.binaries:
        return all_but_torchs(record)
    root = os.path.realpath(package.root)
    ops = {op.name for op in context.loaded_ops if op.runs_on_gpu}

    def is_in_project(file: Path) -> bool:
        # The project's folder may hold a venv.
        return file.is_relative_to(context.matrix.project) and "site-packages" not in file.parts

    found = Counter[tuple[str, str]]()
    for (library, name), launches in all_but_torchs(record).items():
        site = record.sites[library, name]
        caller = Path(os.path.realpath(site.file) if site.file else "")
        by_package = site.op in ops or caller.is_relative_to(root)
        by_tests = is_in_project(caller) and not is_someone_elses(Path(library), root)
        if library.startswith(f"{root}/") or by_package or by_tests:
            found[library, name] = launches
    return found
