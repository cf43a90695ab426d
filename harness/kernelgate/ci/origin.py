"""Says where a CI gets this kernelgate from."""

import json
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from kernelgate.builder.sources import git
from kernelgate.errors import InputError

NO_ACTION = "OWNER/kernelgate@COMMIT"


def choose_action(given: str | None) -> str:
    """Returns the GitHub repository and commit that `--action` names, or else our own."""
    if given and not re.fullmatch(r"[\w.-]+/[\w./-]+@[\w./-]+", given):
        raise InputError(f"--action is {given!r}. Write it as {NO_ACTION}.")
    return given or _own_action()


def requirement_of(action: str) -> str:
    """Returns what pip installs kernelgate from, on a CI that has no Action."""
    path, _, commit = action.partition("@")
    owner, repository, *folders = path.split("/")
    inside = f"#subdirectory={'/'.join(folders)}" if folders else ""
    return f"git+https://github.com/{owner}/{repository}@{commit}{inside}"


def _own_action() -> str:
    """Returns the GitHub repository and commit that this kernelgate was installed from.

    The result is a placeholder if kernelgate did not come from GitHub.
    """
    try:
        origin = json.loads(
            metadata.distribution("kernelgate").read_text("direct_url.json") or "{}"
        )
    except metadata.PackageNotFoundError:
        return NO_ACTION
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    if url.startswith("file:") and "dir_info" in origin:
        clone = Path(unquote(urlsplit(url).path))
        url, commit = git(clone, "remote", "get-url", "origin"), git(clone, "rev-parse", "HEAD")
    name = re.search(r"github\.com[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", url or "")
    return f"{name[1]}@{commit}" if name and commit else NO_ACTION
