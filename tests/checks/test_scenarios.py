import shlex
import shutil

import psutil
import pytest

from kernelgate.checks.serving.tracebacks import innermost_error
from kernelgate.config.matrix import load_matrix
from kernelgate.errors import InputError
from launching import tiny_package
from workshop import PROJECTS

pytestmark = pytest.mark.xdist_group("launching")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
ENGINE = """
import os, torch, tiny
def load():
    if os.environ.get("USE_FP4") == "1":
        try:
            raise ValueError("fp4 needs another chip")
        except ValueError as error:
            raise RuntimeError("the engine did not start") from error
    return torch.zeros(8, device="cuda")
def infer(x):
    (torch.ops.tiny.fits if os.environ.get("USE_FP4") == "0" else torch.ops.tiny.tiled)(x)
"""
FUNCTIONS = """
[[scenario]]
name = "moe"
load = "engine:load"
infer = "engine:infer"
env = [{}, { USE_FP4 = 0 }, { USE_FP4 = 1 }]
"""


def scenarios(shop, matrix, files, *options):
    arguments = [shop.write("m.toml", matrix), "--wheel", shop.wheel(files), "--check=scenarios"]
    return shop.kernelgate("run", *arguments, "--target=sm121", *options, env=NO_GPU)


def outcomes(run):
    return [
        (v.status, v.summary.partition(":")[0])
        for v in run.report.cell("sm121", "scenarios").variants
    ]


@pytest.mark.compiles
def test_three_settings_give_three_outcomes_and_each_can_be_reproduced(shop):
    shop.write("engine.py", ENGINE)
    run = scenarios(shop, FUNCTIONS, tiny_package(shop))
    assert outcomes(run) == [
        ("fail", "fails on infer"),
        ("pass", "loads and infers"),
        ("fail", "fails on load"),
    ]
    infer, load = run.findings("sm121", "scenarios")
    assert (infer.code, infer.subject, infer.file, infer.line) == (
        "infer-failed",
        "moe",
        "engine.py",
        11,
    )
    assert "tiled_kernel(float*) asks for 153,600 bytes" in infer.message
    assert (load.code, load.subject) == ("load-failed", "moe [USE_FP4=1]")
    assert "ValueError: fp4 needs another chip" in load.message
    assert run.report.cell("sm121", "scenarios").evidence == "virtual"

    _, *words = shlex.split(load.hint.partition("To reproduce: ")[2])
    assert outcomes(shop.kernelgate(*words, env=NO_GPU)) == [("fail", "fails on load")]
    healthy = shop.kernelgate(
        *[w.replace("sm121", "sm90") for w in words[:-1]], "--scenario=moe", env=NO_GPU
    )
    healthy.assert_clean()


@pytest.mark.compiles
@pytest.mark.slow
def test_an_unsupported_setting_passes_only_if_it_is_refused_at_load(shop):
    shop.write("engine.py", ENGINE)
    run = scenarios(
        shop, FUNCTIONS + '[[scenario.unsupported]]\ntargets = "sm121"', tiny_package(shop)
    )
    assert outcomes(run) == [
        ("fail", "fails on infer"),
        ("pass", "loads and infers"),
        ("pass", "refused at load, as declared"),
    ]
    assert [f.code for f in run.findings("sm121", "scenarios")] == ["infer-failed", "not-refused"]


@pytest.mark.compiles
def test_a_crash_is_no_refusal_and_a_hang_or_an_absent_module_is_told_apart(shop):
    shop.write(
        "engine.py", "import os, time\ndef load(code): exec(code)\ndef infer(_): time.sleep(99)"
    )
    matrix = (
        FUNCTIONS.partition("env")[0]
        + """timeout = 3
args = [["os.abort()"], ["{}[1]"], ["import kg_absent"], ["pass"]]
unsupported = [{}]
"""
    )
    run = scenarios(shop, matrix, {"tiny/_C.so": shop.cxx("")})
    assert outcomes(run) == [
        ("fail", "fails on load"),
        ("fail", "fails on load"),
        ("error", "could not check"),
        ("fail", "timed out on infer"),
    ]
    assert run.report.cell("sm121", "scenarios").evidence == "host"


@pytest.mark.compiles
def test_every_way_for_a_server_to_go_leaves_nothing_running(shop):
    shutil.copy(PROJECTS / "server.py", shop.folder)
    faults = ["", "refuses", "never-ready", "dies", "hangs", "500", "wrong"]
    settings = ", ".join(f'{{ FAULT = "{fault}", PIDS = "pids" }}' for fault in faults)
    matrix = f'[[scenario]]\nserve = "python server.py"\nexpect = "Paris"\ntimeout = 4\nenv = [{settings}]'
    run = scenarios(shop, matrix, {"tiny/_C.so": shop.cxx("")})
    assert [summary for _, summary in outcomes(run)] == [
        "works",
        "fails on load",
        "timed out on load",
        "fails on infer",
        "timed out on infer",
        "fails on infer",
        "fails on infer",
    ]
    refuses, _, dies, _, broken, wrong = (f.message for f in run.findings("sm121", "scenarios"))
    assert "on load: ValueError: no such backend" in refuses
    assert "Aborted" in dies
    assert "ValueError: no such backend (/v1/chat/completions answered with status 500" in broken
    assert "'Rome'" in wrong
    pids = set(map(int, (shop.folder / "pids").read_text().split()))
    running = [
        p for p in psutil.process_iter(["status"]) if p.pid in pids and p.info["status"] != "zombie"
    ]
    assert (len(pids), running) == (3 * len(faults), [])


PROGRAM = """
import os, sys, time
fault = sys.argv[1]
if fault == "refuses": raise ValueError("no such backend")
if fault == "crashes": os.abort()
print("loaded", flush=True)
if fault == "raises": raise ValueError("too late")
if fault == "hangs": time.sleep(99)
print("Rome" if fault == "wrong" else "Paris")
"""
COMMANDS = """
[[scenario]]
name = "script"
command = "python program.py"
args = [["works"], ["refuses"], ["crashes"], ["raises"], ["hangs"], ["wrong"]]
unsupported = [{ args = "refuses" }, { args = "crashes" }, { args = "raises" }]
ready = "loaded"
expect = "Paris"
timeout = 3

[[scenario]]
name = "elsewhere"
command = "false"
targets = ["sm90"]
"""


@pytest.mark.compiles
def test_every_way_for_a_command_to_go_on_the_targets_that_it_is_for(shop):
    shop.write("program.py", PROGRAM)
    files = {"tiny/_C.so": shop.cxx("")}
    run = scenarios(shop, COMMANDS, files)
    assert [summary for _, summary in outcomes(run)] == [
        "works",
        "refused at load, as declared",
        "fails on load",
        "fails on infer",
        "timed out on infer",
        "fails on infer",
    ]
    _, raises, _, wrong = (each.message for each in run.findings("sm121", "scenarios"))
    assert ("ValueError: too late" in raises, "lacks 'Paris'" in wrong) == (True, True)
    scenarios(shop, COMMANDS, files, "--scenario=elsewhere").assert_refused(2, "--target sm90")


@pytest.mark.compiles
def test_an_allowance_for_a_kernel_accepts_its_fault_and_no_other(shop):
    shop.write("engine.py", ENGINE)
    matrix = FUNCTIONS.partition("env")[0]
    matrix += '[[allow]]\ncode = "shared-memory"\nsubject = "tiled_kernel"\nreason = "known"\n'
    run = scenarios(shop, matrix, tiny_package(shop))
    (allowed,) = (f for f in run.report.cell("sm121", "scenarios").findings if f.known)
    assert (allowed.code, allowed.subject) == ("shared-memory", "tiled_kernel")
    assert not any("tiled_kernel" in f.message for f in run.findings("sm121", "scenarios"))


def traceback(prefix, error):
    lines = ["Traceback (most recent call last):", '  File "a.py", line 1, in f', "    f()", error]
    return [prefix.format(second) + line for second, line in enumerate(lines, 8)]


@pytest.mark.parametrize(
    "lines",
    [
        traceback("\x1b[1;36m(Core pid=3)\x1b[0m ERROR 10:00:{:02} [c.py:7] ", "a.Inner: it")
        + traceback("", "Outer: no"),
        traceback("WARNING 10:00:{:02} ", "ImportError: optional")
        + traceback("[rank0]: ", "a.Inner: it"),
        [
            x
            for pair in zip(
                traceback("[rank0]: ", "a.Inner: it"),
                traceback("[rank1]: ", "Other: no"),
                strict=True,
            )
            for x in pair
        ],
        ["[10:00:01 TP0] Scheduler hit an exception: " + "\n".join(traceback("", "a.Inner: it"))],
        ['INFO: "GET /health" 200', *traceback("", "a.Inner: it")],
        [*traceback("[rank0]: ", "a.Inner: "), "[rank1]: no", "[rank0]: ", "[rank0]:   it"],
    ],
)
def test_the_innermost_error(lines):
    assert innermost_error("\n".join(lines)) == "a.Inner: it"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('load = "a:b"', "infer is missing"),
        ('load = "a:b"\nserve = "x"', "load does not fit"),
        ('command = "x"\nendpoint = "/v1"', "endpoint does not fit"),
        ('command = "x"\nready = "("', "no regular expression"),
        ('serve = "x"\nexpect = "("', "no regular expression"),
        ('serve = "x"\nready = "http://elsewhere/"', "a path on the server"),
        ('serve = "x"\nunsupported = { env = { A = 1 } }', "matches none"),
    ],
)
def test_a_wrong_scenario(shop, text, words):
    with pytest.raises(InputError, match=words):
        load_matrix(shop.write("m.toml", f"[[scenario]]\n{text}"))
