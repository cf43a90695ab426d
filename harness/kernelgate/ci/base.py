"""Prints the commit that the Action reads its baseline from, which is never the change's own.

Usage: python -m kernelgate.ci.base, in the checkout of a GitHub job.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_MISSING = (
    "::error::The base branch is not in the checkout, and could not be fetched. Give "
    "actions/checkout fetch-depth: 2, or fetch-depth: 0 for anything but a pull request's merge."
)


def base_commit(variables: Mapping[str, str]) -> str | None:
    """Returns the commit to read the baseline from, or None if it cannot be fetched.

    `variables` are the environment variables that GitHub sets for a job.
    """
    path = variables.get("GITHUB_EVENT_PATH")
    event: dict[str, Any] = json.loads(Path(path).read_bytes()) if path else {}
    trigger = variables.get("GITHUB_SHA", "HEAD")
    named = event.get("pull_request", {}).get("base", {}).get("sha")
    named = named or event.get("merge_group", {}).get("base_sha")
    if variables.get("GITHUB_EVENT_NAME") == "pull_request":
        # GITHUB_SHA is GitHub's merge commit. Its first parent may be newer than the event's base.
        return _resolve(f"{trigger}^1") or (named and _obtain(named, named))
    if named:
        return _obtain(named, named)
    default = event.get("repository", {}).get("default_branch")
    is_a_change = (
        variables.get("GITHUB_REF_TYPE") == "branch"
        and variables.get("GITHUB_REF_PROTECTED") != "true"
        and variables.get("GITHUB_REF_NAME") != default
    )
    if default and is_a_change:
        return _obtain(f"refs/remotes/origin/{default}", f"refs/heads/{default}")
    return _obtain(trigger, trigger)


def _obtain(local: str, remote: str) -> str | None:
    """Returns the commit that `local` names, and fetches `remote` if the checkout lacks it.

    A shallow checkout may lack the commit. The result is None if the fetch fails, as it may for a
    private repository.
    """
    if commit := _resolve(local):
        return commit
    fetch = ["git", "fetch", "--quiet", "--no-tags", "--depth=1", "origin", remote]
    done = subprocess.run(fetch, env=os.environ | {"GIT_TERMINAL_PROMPT": "0"})
    return None if done.returncode else _resolve("FETCH_HEAD")


def _resolve(revision: str) -> str | None:
    command = ["git", "rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None


if __name__ == "__main__":
    found = base_commit(os.environ)
    print(found or _MISSING, file=sys.stdout if found else sys.stderr)
    sys.exit(0 if found else 2)
