"""Gives child processes a GPU, virtual or real, and keeps the record of what they do with it."""

import contextlib
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kernelgate.cuda.device import Device
from kernelgate.cuda.discovery import Gpu
from kernelgate.cuda.targets import Target
from kernelgate.emulator.sanitizer import Checks
from kernelgate.report.evidence import EMULATED_TESTS, VIRTUAL_TESTS
from kernelgate.support import activity
from kernelgate.support.files import empty_dir, write_script
from kernelgate.support.parallel import sharing_cores, with_huge_pages
from kernelgate.support.process import kill_marked
from kernelgate.support.text import count
from kernelgate.virtual.host import libraries
from kernelgate.virtual.host.device_server import DeviceServer
from kernelgate.virtual.host.jit import Emulation, Jit
from kernelgate.virtual.host.listener import serving
from kernelgate.virtual.host.outcomes import Accepts
from kernelgate.virtual.host.record import Record
from kernelgate.virtual.host.selection import Selector
from kernelgate.virtual.host.settings import CHECKS_VARIABLE, TEST_SECONDS_VARIABLE, read_settings

_GUEST = Path(__file__).parent / "guest"
_SOCKET = "KERNELGATE_SOCKET"
_LONGEST_FOLDER = 70


@dataclass(frozen=True)
class Session:
    # The environment variables to start a command with.
    env: dict[str, str]
    # The record is complete once the session has ended.
    record: Record
    # The folder of the stand-ins for the driver's libraries and programs.
    folder: Path
    _device_server: DeviceServer

    def progress(self) -> str:
        """Returns what the command is doing, for the line of live progress."""
        doing = [*self._device_server.progress(), *activity.activities(self.folder)]
        return "; ".join([*doing, count(self.record.total, "launch")])


@contextlib.contextmanager
def open_session(
    target: Target,
    env: Mapping[str, str],
    log: Path = Path(os.devnull),
    gpu: Gpu | None = None,
    more: Iterable[str] = (),
    emulation: Emulation | None = None,
    devices: int = 1,
    accepts: Accepts = lambda _: "",
    selector: Selector | None = None,
) -> Iterator[Session]:
    """Opens a session on a virtual GPU, or on the real `gpu` if one is given.

    Each launch is written to `log`. When the session ends, it kills the command's processes that
    are still running.
    """
    # kernelgate may itself be running in a test, and that test is not one of the command's.
    env = {name: value for name, value in env.items() if name != "PYTEST_CURRENT_TEST"}
    device, emulation = Device(target, devices), emulation or Emulation()
    library, drivers = (libraries.tracer(), []) if gpu else libraries.virtual(more)
    with _plain_folder() as folder, log.open("w", buffering=1, errors="replace") as file:
        (folder / "kernelgate_guest").symlink_to(_GUEST)
        (folder / "sitecustomize.py").symlink_to(_GUEST / "startup.py")
        jit = Jit(emulation, folder, read_settings({**os.environ, **env}))
        own = {
            _SOCKET: str(folder / "socket"),
            activity.FOLDER_VARIABLE: str(folder),
            "KERNELGATE_TARGET": str(target),
            "KERNELGATE_LIBRARY": str(library),
            "KERNELGATE_VIRTUAL": "" if gpu else str(device.memory),
            "KERNELGATE_NOTES_USES": "1" if selector and selector.notes_uses else "",
        }
        own |= jit.deferred.variables(bool(emulation.complete and jit.settings.defers and not gpu))
        ahead = {"PYTHONPATH": str(folder)}
        if gpu:
            cupti = (f for p in sys.path for f in Path(p).glob("nvidia/*/lib/libcupti.so.*"))
            own["KERNELGATE_CUPTI"] = str(next(cupti, "libcupti.so"))
            own |= {"CUDA_INJECTION64_PATH": str(library), "CUDA_VISIBLE_DEVICES": gpu.selector}
        else:
            for each in (library, *drivers):
                for name in {each.name, each.name.removesuffix(".1")}:
                    (folder / name).symlink_to(each)
            own |= {"TRITON_LIBCUDA_PATH": str(folder), "KERNELGATE_DEVICES": str(devices)}
            own["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(devices)))
            own[CHECKS_VARIABLE] = (jit.settings.checks if emulation.is_on else Checks.NONE).value
            own[TEST_SECONDS_VARIABLE] = str(jit.settings.test_seconds)
            env = with_huge_pages(env)
            own["KERNELGATE_SHARES_MEMORY"] = "1" if target.host else ""
            ahead["PATH"] = str(_programs(folder))
            own["KERNELGATE_CAVEAT"] = EMULATED_TESTS if emulation.is_on else VIRTUAL_TESTS
            ahead |= {"LD_LIBRARY_PATH": str(folder), "LD_PRELOAD": str(folder / library.name)}
        known = {"PATH": os.defpath, **env}
        own |= {name: ":".join(filter(None, [new, known.get(name)])) for name, new in ahead.items()}
        plugins = [env.get("PYTEST_PLUGINS"), "kernelgate_guest.pytest_plugin"]
        own["PYTEST_PLUGINS"] = ",".join(filter(None, plugins))
        device_server = DeviceServer(device, file, jit, accepts, selector)
        device_server.record.is_virtual = not gpu
        if jit.settings.checks is not Checks.ALL:
            device_server.record.fewer_checks = f"{CHECKS_VARIABLE}={jit.settings.checks.value}"
        with contextlib.closing(jit.compilers), serving(device_server, own[_SOCKET]):
            try:
                yield Session(
                    sharing_cores({**env, **own}), device_server.record, folder, device_server
                )
            finally:
                kill_marked(_SOCKET, own[_SOCKET])
                device_server.record.never_compiled = jit.deferred.finish()
        device_server.finish()


def _programs(folder: Path) -> Path:
    programs = empty_dir(folder / "bin")
    python = shlex.join([f"PYTHONPATH={folder}", sys.executable, "-PS", "-m"])
    write_script(programs / "nvidia-smi", f'exec env {python} kernelgate_guest.smi "$@"')
    return programs


@contextlib.contextmanager
def _plain_folder() -> Iterator[Path]:
    """Yields a temporary folder whose path is short and has no separator characters in it.

    A socket's path must be short, and LD_PRELOAD has no way to quote a space or a colon.
    """
    usual = tempfile.gettempdir()
    fits = len(os.fsencode(usual)) < _LONGEST_FOLDER and not re.search(r"[\s:;]", usual)
    with tempfile.TemporaryDirectory(prefix="kernelgate-", dir=usual if fits else "/tmp") as name:
        yield Path(name)
