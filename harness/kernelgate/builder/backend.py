"""Calls a project's build backend. Runs as a child process, in the project's copy."""

import json
import sys
from pathlib import Path

from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller


def main() -> int:
    request = json.loads(sys.argv[1])
    hooks = BuildBackendHookCaller(".", request["backend"], request["backend_path"])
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
