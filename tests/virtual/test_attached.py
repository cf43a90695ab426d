"""The command of `exec` has kernelgate's terminal, and ends when kernelgate does."""

import os
import pty
import signal
import subprocess
import sys
import time

import psutil
import pytest

from workshop import ROOT

pytestmark = pytest.mark.compiles

EXEC = sys.executable, "-m", "kernelgate", "exec", "--target=sm90", "--"
# Each process prints its id. One child leaves the session, one its parent, and one its variables.
FAMILY = """
setsid sh -c 'echo $$; exec sleep 600' &
(sh -c 'echo $$; exec sleep 600' &)
env -i sh -c 'echo $$; exec sleep 600' &
echo $$
exec env -i sleep 600
"""
ASKS = """
import sys
try:
    print("got", input(), open("/dev/tty").isatty(), flush=True)
    input()
except KeyboardInterrupt:
    print("interrupted", flush=True)
"""


def start(shop, *command, **options):
    env = os.environ | {"PYTHONPATH": str(ROOT / "harness")}
    return subprocess.Popen(command, cwd=shop.folder, env=env, **options)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_ending_exec_ends_the_command_and_its_children(shop, number):
    with start(shop, *EXEC, "sh", "-c", FAMILY, stdout=subprocess.PIPE) as run:
        family = [psutil.Process(int(run.stdout.readline())) for _ in range(4)]
        time.sleep(0.5)
        run.send_signal(number)
    deadline = time.monotonic() + 20
    while (survivors := list(filter(is_alive, family))) and time.monotonic() < deadline:
        time.sleep(0.1)
    for process in survivors:
        process.kill()
    assert survivors == []


def test_the_command_reads_the_terminal_and_gets_ctrl_c(shop):
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": subprocess.PIPE, "text": True}
    # A shell's background job inherits an ignored SIGINT.
    terminal = "env", "--default-signal=INT", "setsid", "--ctty"
    with start(shop, *terminal, *EXEC, sys.executable, "-c", ASKS, **streams) as run:
        os.write(ours, b"typed\n")
        assert run.stdout.readline() == "got typed True\n"
        os.write(ours, b"\x03")
        assert run.stdout.readline() == "interrupted\n"
    os.close(ours)
    os.close(theirs)
    assert run.returncode == 130
