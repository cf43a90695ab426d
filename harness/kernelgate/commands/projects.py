"""`run` of a project: gives each target its workspace and its build."""

import contextlib
import logging
import os
import sys
from pathlib import Path

from kernelgate.binary.torch import Torch
from kernelgate.builder.build import Builder, job_limit
from kernelgate.builder.toolchain.nvcc import Toolchain, find_toolchain
from kernelgate.checks.framework.context import Context
from kernelgate.checks.subject.build_files import BuildFiles
from kernelgate.commands.plan import Plan
from kernelgate.config.matrix import Matrix
from kernelgate.cuda.targets import Target
from kernelgate.errors import CannotCheckError
from kernelgate.report.model import Origin, Report
from kernelgate.support import cache
from kernelgate.support.files import cache_dir, digest

_log = logging.getLogger(__name__)


class _NoToolchain(Toolchain):
    """Stands in for the compilers on a machine that lacks them, in a build that calls none."""

    fast_way = ""


def toolchain_for(torch: Torch, files: BuildFiles) -> Toolchain:
    try:
        return find_toolchain(torch)
    except CannotCheckError as error:
        if files.may_compile:
            raise
        _log.info("the build files ask for no compiler, so the build goes on: %s", error)
        return _NoToolchain(cache_dir("toolchains") / "none", "", "", frozenset())


def check_project(plan: Plan, builder: Builder, files: BuildFiles) -> Report:
    sources = builder.sources
    workspaces = {target: _workspace(builder, target) for target in plan.targets}
    origin = Origin(
        sources.project.name,
        sources.hash,
        mode="fast" if builder.fast else "full",
        toolchain=builder.toolchain.description,
        folder=str(sources.project.relative_to(sources.root)),
    )
    with contextlib.ExitStack() as stack:
        # The locks are taken in sorted order, so that two runs cannot deadlock.
        for workspace in sorted(set(workspaces.values())):
            stack.enter_context(cache.working_in(workspace.parent))
            workspace.mkdir(exist_ok=True)
        contexts = [
            Context(
                target,
                plan.matrix,
                plan.environment,
                plan.out,
                builder,
                workspace,
                build_files=files,
                shared_build=_shared_build(plan.matrix, files, target, workspaces),
            )
            for target, workspace in workspaces.items()
        ]
        # One more target runs than there are compile jobs, since a target often waits for an object
        # file that it shares with another.
        at_once = 1 if builder.release else job_limit(os.environ | plan.matrix.build.env) + 1
        return plan.report(origin, contexts, at_once)


def _shared_build(
    matrix: Matrix, files: BuildFiles, target: Target, workspaces: dict[Target, Path]
) -> tuple[Target, Path] | None:
    """Returns the first target whose build makes the same wheel as that of `target`, if any."""

    def settings(each: Target) -> object:
        return matrix.recipe(each).env, matrix.recipe(each).config_settings

    alike = [each for each in workspaces if settings(each) == settings(target)]
    if files.may_depend_on_target or len(alike) == 1:
        return None
    return alike[0], workspaces[alike[0]]


def _workspace(builder: Builder, target: Target) -> Path:
    """Returns the folder in the cache in which `target` is built.

    The folder is named by a hash, because a project's name could hold the letters `arch`, and torch
    drops its arch list if any nvcc flag does. Fast builds have folders of their own, so that no
    file passes between a fast build and a full one.
    """
    name = "release" if builder.release else str(target)
    key = digest(builder.sources.project, builder.fast, builder.defers, sys.prefix, name)
    return cache_dir("work") / key / name
