"""One size limit holds for the whole cache, and nothing that is in use or foreign is removed."""

import os
import re
import subprocess
import sys
import time

import pytest

from kernelgate.errors import InputError
from kernelgate.support import cache, pruning
from kernelgate.support.files import cache_dir, digest, load, locked, scratch_dir, store
from workshop import ROOT

SIZE = 10_000
# Takes one folder from the cache, and then runs until its input is closed.
USER = """
import sys
from pathlib import Path
from kernelgate.support.cache import kept_folder
kept_folder(Path(sys.argv[1]), lambda folder: (folder / "data").write_bytes(bytes(10_000)))
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def own_cache(shop, monkeypatch):
    monkeypatch.setenv("KERNELGATE_CACHE", str(shop.folder))
    monkeypatch.delenv(pruning.LIMIT_VARIABLE, raising=False)


def aged(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)
    return path


def file(kind, days, suffix=".o"):
    path = cache_dir(kind) / f"{digest(kind, days)}{suffix}"
    store(path, bytes(SIZE))
    return aged(path, days)


def folder(kind, days, size=SIZE):
    path = cache_dir(kind) / digest(kind, days)
    (path / "inner").mkdir(parents=True)
    (path / "inner/data").write_bytes(bytes(size))
    return aged(path, days)


def left(*paths):
    return [path.exists() for path in paths]


def test_the_least_recently_used_goes_first_whatever_its_kind():
    entries = folder("kernels", 1), file("references", 2), folder("work", 3), file("ptxas", 4, "")
    assert load(entries[3])
    pruning.prune(int(2.5 * SIZE))
    assert left(*entries) == [True, False, False, True]


def test_every_kind_of_entry_that_the_source_names_is_pruned():
    source = "".join(each.read_text() for each in (ROOT / "harness").rglob("*.py"))
    kinds = set(re.findall(r'cache_dir\("(\w+)"', source)) - {"leases", "slots"}
    assert {"objects", "kernels", "work"} < kinds
    entries = {kind: folder(kind, 1) for kind in kinds}
    pruning.prune(0)
    assert [kind for kind, entry in entries.items() if entry.exists()] == []


def test_an_entrys_files_go_together():
    old, new = ([file("objects", days, end) for end in (".o", ".ptx.zip")] for days in (2, 1))
    pruning.prune(7 * SIZE)
    assert left(*old, *new) == [False, False, True, True]


def test_a_large_build_folder_evicts_neither_objects_nor_small_entries():
    objects, kernel = [file("objects", days) for days in (8, 9)], folder("kernels", 7)
    trees = folder("work", 1, 100 * SIZE), folder("work", 2, 7 * SIZE), folder("work", 3, 7 * SIZE)
    with cache.working_in(trees[0]):
        pass
    pruning.prune(11 * SIZE)
    assert left(*objects, kernel, *trees) == [True, True, True, True, True, False]


def test_what_kernelgate_did_not_make_stays(shop):
    foreign = folder("fixtures", 9), aged(shop.write("kernels/mine.cu", "x"), 9)
    outside = shop.write("outside/data", "x")
    (own := folder("overlays", 9)).joinpath("link").symlink_to(outside.parent)
    pruning.prune(0)
    assert left(*foreign, outside, own) == [True, True, True, False]


def test_what_another_process_has_used_stays_until_that_process_ends():
    used, unused = cache_dir("virtual") / digest("used"), folder("virtual", 1)
    env = os.environ | {"PYTHONPATH": str(ROOT / "harness")}
    command = [sys.executable, "-c", USER, used]
    subprocess.run(command, env=env, input=b"", check=True)
    for path in (used, used.with_suffix(".seal")):
        aged(path, 9)
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        pruning.prune(0)
        assert left(used, unused) == [True, False]
        user.kill()
    pruning.prune(0)
    assert [*cache_dir("virtual").iterdir(), *cache_dir("leases").iterdir()] == []


def test_a_locked_folder_stays_however_old_it_is():
    tree = folder("work", 9)
    pruning.prune(2 * SIZE)
    with locked(tree), scratch_dir() as scratch:
        (scratch / "data").write_bytes(bytes(SIZE))
        aged(scratch, 9)
        pruning.prune(0)
        assert left(tree, scratch) == [True, True]


def test_a_folder_is_measured_again_only_after_it_is_touched():
    tree = folder("work", 9)
    pruning.prune(2 * SIZE)
    (tree / "inner/more").write_bytes(bytes(5 * SIZE))
    pruning.prune(2 * SIZE)
    assert tree.exists()
    time.sleep(0.02)
    tree.touch()
    pruning.prune(2 * SIZE)
    assert not tree.exists()


def test_a_command_prunes_if_the_cache_has_grown_or_the_limit_has_changed(monkeypatch):
    def survives(entry):
        with pruning.afterwards():
            pass
        return entry.exists()

    assert survives(first := folder("kernels", 1))
    monkeypatch.setenv(pruning.LIMIT_VARIABLE, "0.000001")
    assert not survives(first)
    assert survives(second := folder("kernels", 2))
    cache.kept_folder(cache_dir("stubs") / digest("new"), lambda _: None)
    assert not survives(second)


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv(pruning.LIMIT_VARIABLE, "5 GB")
    with pytest.raises(InputError, match="KERNELGATE_CACHE_GIB is '5 GB'"), pruning.afterwards():
        pass


def test_a_stored_file_is_refused_if_it_is_cut_changed_or_renamed():
    entry = file("objects", 1)
    whole = entry.read_bytes()
    assert load(entry) == bytes(SIZE)
    for damaged in (b"", whole[:-1], b"\1" + whole[1:]):
        entry.write_bytes(damaged)
        assert load(entry) is None
    (other := entry.with_name("other.o")).write_bytes(whole)
    assert load(other) is None
