"""Calls a project's build backend. Runs as a child process, in the project's copy."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller, default_subprocess_runner

# A setup.py imports torch, and would spend a quarter of its time searching that for garbage.
_START = (
    "import atexit, gc, runpy, sys; gc.set_threshold(100_000); atexit.register(gc.freeze); "
    "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
)


def _run(
    cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
) -> None:
    default_subprocess_runner([cmd[0], "-P", "-c", _START, *cmd[1:]], cwd, extra_environ)


def main() -> int:
    request = json.loads(sys.argv[1])
    hooks = BuildBackendHookCaller(".", request["backend"], request["backend_path"], _run)
    output = Path(request["output"])
    try:
        if request["hook"] == "requires":
            output.write_text(json.dumps(hooks.get_requires_for_build_wheel(request["settings"])))
        else:
            hooks.build_wheel(str(output), request["settings"])
    except BackendUnavailable as error:
        print(f"error: the build backend cannot be imported: {error}", file=sys.stderr)
        return 1
    except Exception:  # The backend ran in a process of its own, and has printed the cause.
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
