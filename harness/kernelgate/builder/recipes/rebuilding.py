"""Compiles one file of a library again by its recipe, and keeps the PTX if it is that library's.

The sources may have been edited since the library was built. So the PTX counts only if the same
compile also gives the very cubin that the library holds, byte for byte.
"""

import logging
import re
import shlex
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kernelgate.binary.cubin import virtual_arch
from kernelgate.binary.names import base_name, demangle
from kernelgate.builder.recipes.compiling import (
    CompileError,
    compile_in,
    device_only,
    unrepeatable_id,
)
from kernelgate.builder.recipes.finding import Recipe, project_of, recipes_near
from kernelgate.cuda.targets import Image
from kernelgate.support import activity
from kernelgate.support.cache import has_grown, recall, remember
from kernelgate.support.files import cache_dir, digest, locked
from kernelgate.virtual.host.modules import Module
from kernelgate.virtual.host.sources import Rebuilt

_log = logging.getLogger(__name__)

_ARCH = re.compile(r"--?(gencode|generate-code|arch|gpu-architecture|code|gpu-code)(=.*)?")
# At most this many files are compiled on a guess, where a build's objects are gone.
_MOST_GUESSES = 3


def rebuild(module: Module, with_lines: bool) -> Rebuilt:
    """Returns the PTX of a module's cubin, or else the command that would give it."""
    library = Path(module.library)
    if not module.cubin or not library.is_file():
        return Rebuilt()
    key = digest(module.fingerprint, module.image, with_lines)
    entry, advice = cache_dir("objects") / f"{key}.recipe", ""
    with locked(entry):
        if kept := recall(entry, key):
            return Rebuilt([kept.encode()])
        for recipe in _candidates(module):
            since = time.time_ns()
            try:
                with activity.compiling(recipe.source.name):
                    text = _proven_ptx(recipe, module, with_lines)
            except CompileError as error:
                problem = f"{recipe.source} does not compile as {recipe.listing} says ({error})"
            else:
                if text:
                    # The PTX stays true of the cubin, but an edit moves the source's lines.
                    inputs = [str(recipe.source)] if with_lines else []
                    remember(entry, key, text.decode(errors="replace"), inputs, since)
                    has_grown()
                    return Rebuilt([text])
                problem = f"{recipe.source} or its compiler has changed since the library was built"
            _log.info("%s", problem)
            advice = advice or f"{problem}. {_how_to_build(recipe, library)}"
    if not advice and not module.is_bare and (project := project_of(library)):
        advice = f"Run `kernelgate run {shlex.quote(str(project))}`, whose build keeps the PTX."
    return Rebuilt(advice=advice)


def _how_to_build(recipe: Recipe, library: Path) -> str:
    folder = recipe.listing.parent
    if (folder / "CMakeCache.txt").exists() and library.is_relative_to(folder):
        return f"Run `cmake --build {shlex.quote(str(folder))}`."
    if recipe.listing.suffix == ".ninja" and library.is_relative_to(folder):
        return f"Run `ninja -C {shlex.quote(str(folder))}`."
    return "Build the library again."


def _candidates(module: Module) -> Iterator[Recipe]:
    """Yields the recipe whose object holds the module, or else those that name its kernels."""
    others: dict[Path, Recipe] = {}
    for recipes in recipes_near(Path(module.library)):
        for recipe in recipes:
            if recipe.output.is_file() and module.data in recipe.output.read_bytes():
                yield recipe
                return
            others.setdefault(recipe.source, recipe)
    if not others:
        return
    names = {base_name(demangle(name)).encode() for name in module.kernel_names}

    def mentions(source: Path) -> int:
        return len(names & set(re.findall(rb"\w+", source.read_bytes()))) if source.is_file() else 0

    likely = sorted(filter(mentions, others), key=mentions, reverse=True)
    yield from (others[source] for source in likely[:_MOST_GUESSES])


def _proven_ptx(recipe: Recipe, module: Module, with_lines: bool) -> bytes:
    """Returns the PTX of which the recipe makes the module's cubin, or b"" if it makes another."""
    assert module.cubin
    assert module.image
    arch, whole = virtual_arch(module.cubin), device_only(recipe.command)
    module_id = unrepeatable_id(module.cubin)
    own = Image(arch, module.image.suffix, ptx=True)
    options = tuple(each for each in whole.options if not _ARCH.fullmatch(each[0]))
    alone = replace(whole, options=options).plus(f"-gencode=arch={own},code={module.image}")
    # One arch is quickest, but some headers put the whole list of archs into their names.
    for command in (alone, whole) if len(module.built) > 1 or own.suffix else (alone,):
        cubins, texts = compile_in(recipe.folder, command, module_id)
        if module.code.rstrip(b"\0") in cubins:
            if with_lines:
                texts = compile_in(recipe.folder, command.plus("-lineinfo"), module_id).ptx
            return texts.get(own) or texts.get(Image(arch, "", ptx=True), b"")
    return b""
