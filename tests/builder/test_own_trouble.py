"""What goes wrong with kernelgate or its machine is never put down to the project."""

import os
import pwd
import subprocess
import sys
import time

import psutil
import pytest

import generated
from kernelgate.errors import CannotCheckError
from kernelgate.support import cache
from kernelgate.support.files import cache_dir
from workshop import edit


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.compiles
@pytest.mark.parametrize("guard_too", [False, True])
def test_a_killed_run_leaves_nothing_building(shop, guard_too):
    project, note = generated.make(shop), shop.write("pid", "")
    # Like ninja, this build starts the compiler in a group of its own.
    compiler = f"bash -c 'set -m; sleep 600 & echo $! > {note}; wait'"
    with subprocess.Popen(**generated.start(shop, project, MEANWHILE=compiler)) as run:
        wait_for(note.read_text)
        children = psutil.Process(run.pid).children()
        (guard,) = (each for each in children if "guard.py" in " ".join(each.cmdline()))
        if guard_too:
            guard.kill()
        run.kill()
    if guard_too:
        assert is_alive(int(note.read_text()))
        assert generated.run(shop, project).code == 0
    wait_for(lambda: not is_alive(int(note.read_text())))


@pytest.mark.compiles
def test_a_compiler_that_finds_the_disk_full_could_not_check(shop):
    project = generated.make(shop)
    edit(
        project / "backend.py", "c++ -shared {objects} -o k.so", "c++ -x c++ -S own.h -o /dev/full"
    )
    run = generated.run(shop, project)
    assert "The disk ran full" in run.only("sm90", "build", "could-not-check", "warning").message
    assert run.code == 3


@pytest.mark.compiles
@pytest.mark.parametrize("size", ["16k", "300k", "900k"])
def test_a_disk_that_really_fills_is_never_a_failure(shop, size):
    project, work = generated.make(shop), cache_dir("work")
    mount = f'mount -t tmpfs -o size={size} none "{work}"'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*private, mount], capture_output=True).returncode:
        pytest.skip("This needs the right to mount a tmpfs in a namespace of its own.")
    program = [*private, f'{mount} && exec "$@"', "sh", sys.executable, "-m", "kernelgate"]
    env = generated.start(shop, project)["env"]
    run = shop.kernelgate("run", project, "--target=90", "--check=build", program=program, env=env)
    assert (run.code, "Free some space" in run.stdout + run.stderr) == (3, True), run.stdout


def test_a_user_with_no_home(shop, monkeypatch):
    def nobody(uid):
        raise KeyError(uid)

    monkeypatch.setattr(pwd, "getpwuid", nobody)
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("KERNELGATE_CACHE", str(shop.folder))
    assert cache_dir() == shop.folder
    monkeypatch.delenv("KERNELGATE_CACHE")
    with pytest.raises(CannotCheckError, match=r"no home folder.*KERNELGATE_CACHE"):
        cache_dir()


def test_a_kept_folder_is_filled_again_only_when_it_is_not_whole(shop):
    fills = []

    def get():
        folder = shop.folder / "kept"
        return cache.kept_folder(folder, lambda f: fills.append((f / "a").write_text("whole")))

    for harm in (lambda f: f.write_text("wh"), lambda f: f.unlink(), lambda f: None):
        harm(get() / "a")
    assert ((get() / "a").read_text(), len(fills)) == ("whole", 3)


@pytest.mark.compiles
@pytest.mark.slow
def test_another_pythons_programs_are_not_taken_for_ours(shop):
    python, site = shop.environment_without("pytest", "_pytest")
    for name, first in (("pytest", "#!/bin/sh\nexit 1"), ("runner", "#!/elsewhere/bin/python3\n")):
        shop.write(f"other/{name}", first).chmod(0o755)
    shop.write("test.sh", "pytest")
    env = {"PATH": f"{shop.folder}/other:{os.environ['PATH']}"}
    env["PYTHONPATH"] = generated.start(shop, "")["env"]["PYTHONPATH"]
    wheel = shop.wheel({"tiny/_C.so": shop.nvcc()})

    def findings(command):
        matrix = shop.write("m.toml", f'[launch]\ncommand = "{command}"')
        options = "--target=90", "--check=launch", f"--wheel={wheel}"
        run = shop.kernelgate(
            "run", matrix, *options, program=[python, "-m", "kernelgate"], env=env
        )
        assert run.code == 3, run.stdout
        return [(f.code, f.message) for f in run.findings("sm90", "launch")]

    assert not list(site.glob("pytest*"))
    assert findings("sh test.sh") == [
        ("missing-requirement", "It imports pytest, which is absent.")
    ]
    assert "belongs to another Python" in findings("runner")[0][1]
    # Named outright, it is installed. These tests then pass, and launch nothing.
    shop.write("test_nothing.py", "def test_sum():\n    assert 1 + 1 == 2")
    assert findings("pytest test_nothing.py")[0][0] == "nothing-launched"
