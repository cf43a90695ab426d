"""What `--out` holds after a run that was killed, and after runs that share it."""

import json
import os
import subprocess
import sys
import time

import pytest

from troubles import Suite

pytestmark = pytest.mark.compiles
REPORTS = ("report.json", "report.md", "report.html", "junit.xml")
WAIT = "open('started', 'w').close()\nimport time; time.sleep(60)"


def start(suite, *arguments):
    env = os.environ | {name: str(value) for name, value in suite.env.items()}
    command = [sys.executable, "-m", "kernelgate", *map(str, arguments)]
    return subprocess.Popen(command, cwd=suite.shop.folder, env=env, stderr=subprocess.DEVNULL)


def kill_once_started(suite, process):
    while not (suite.shop.folder / "started").exists():
        assert process.poll() is None
        time.sleep(0.05)
    process.kill()
    process.wait()


@pytest.mark.parametrize("action", ["exec", "run"])
def test_a_killed_run_leaves_no_earlier_report_and_keeps_its_baseline(shop, action):
    suite = Suite(shop)
    green = suite.script("gpu.run_doubles(1)")
    green.assert_clean()
    stored = (green.out / "report.json").read_text()
    script, options = suite.write(WAIT, "wait.py"), ["--target=sm90", "--out", green.out]
    options += ["--baseline", green.out / "report.json"]
    if action == "exec":
        options += ["--", sys.executable, script]
    else:
        matrix = shop.write("m.toml", '[launch]\ncommand = "python wait.py"')
        options += [matrix, "--check=launch", "--wheel", shop.wheel({"tiny/_C.so": suite.library})]
    kill_once_started(suite, start(suite, action, *options))
    assert [name for name in REPORTS if (green.out / name).exists()] == []
    assert (green.out / "previous.json").read_text() == stored


def test_bad_usage_leaves_the_earlier_report(shop):
    green = Suite(shop).script("gpu.run_doubles(1)")
    assert shop.kernelgate("exec", "--target=sm1", "--", "true", out=green.out).code == 2
    assert all((green.out / name).exists() for name in REPORTS)


def test_runs_into_one_folder_may_wait_for_each_other_and_leave_one_whole_log(shop):
    suite, out = Suite(shop), shop.folder / "shared"
    source = """
        import time
        open(sys.argv[1], "w").close()
        while not (os.path.exists("doubles") and os.path.exists("races_0")): time.sleep(0.01)
        for _ in range(int(sys.argv[2])): getattr(gpu, f"run_{sys.argv[1]}")(1)
    """
    command = ["exec", "--target=sm90", "--out", out, "--", sys.executable, suite.write(source)]
    runs = [start(suite, *command, *each) for each in (("doubles", 300), ("races_0", 200))]
    assert [each.wait(120) for each in runs] == [0, 1]
    kernels = [json.loads(line)["kernel"] for line in (out / "launches.jsonl").open()]
    (cell,) = json.loads((out / "report.json").read_text())["cells"]
    assert cell["coverage"]["kernels"] == {kernels[0]: len(kernels)}
    assert len(set(kernels)) == 1
