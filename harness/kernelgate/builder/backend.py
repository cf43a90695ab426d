"""Calls a project's build backend. Runs as a child process, in the project's copy."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from pyproject_hooks import (
    BackendUnavailable,
    BuildBackendHookCaller,
    HookMissing,
    default_subprocess_runner,
)


def _run(
    note: str,
    cmd: Sequence[str],
    cwd: str | None = None,
    extra_environ: Mapping[str, str] | None = None,
) -> None:
    runner = str(Path(__file__).with_name("hook_runner.py"))
    default_subprocess_runner([cmd[0], "-P", runner, note, *cmd[1:]], cwd, extra_environ)


def main() -> int:
    request = json.loads(sys.argv[1])
    run = partial(_run, request["reads"])
    hooks = BuildBackendHookCaller(".", request["backend"], request["backend_path"], run)
    output = Path(request["output"])
    try:
        if request["hook"] == "requires":
            output.write_text(json.dumps(hooks.get_requires_for_build_wheel(request["settings"])))
        else:
            hooks.build_wheel(str(output), request["settings"])
    except HookMissing as error:
        print(f"error: the build backend has no hook {error.hook_name}", file=sys.stderr)
        return 1
    except BackendUnavailable as error:
        print(f"error: the build backend cannot be imported: {error}", file=sys.stderr)
        return 1
    except subprocess.CalledProcessError:
        # The backend ran in a process of its own, and has printed the cause.
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
