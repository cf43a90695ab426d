"""Public wheels and source archives, for `nox -s real` and `nox -s bench`."""

import html
import os
import platform
import re
import subprocess
import sys
import tarfile
import urllib.parse
import urllib.request
import zipfile
from pathlib import Path


class Downloads:
    """They are kept between runs."""

    folder = Path(__file__).parents[1] / ".nox" / "downloads"

    def wheel(self, name, version, machine="x86_64"):
        folder = self.folder / f"{name}-{version}-{machine}"
        if not any(folder.glob("*.whl")):
            tags = ["2014", "_2_17", "_2_24", "_2_28"]
            platforms = [f"--platform=manylinux{tag}_{machine}" for tag in tags]
            pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder]
            subprocess.run([*pip, *platforms, f"{name}=={version}"], check=True)
        return next(folder.glob("*.whl"))

    def tool(self, name, version="13.5.76"):
        """A program of the toolkit, as NVIDIA publishes it."""
        wheel = self.wheel(f"nvidia-cuda-{name}", version, platform.machine())
        with zipfile.ZipFile(wheel) as archive:
            member = f"nvidia/cu13/bin/{name}"
            file = wheel.parent / member
            if not file.exists():
                archive.extract(member, wheel.parent)
        file.chmod(0o755)
        return file

    def source(self, name, version):
        """pip would run the project's setup.py just to download it."""
        folder = self.folder / f"{name}-{version}-source"
        if not folder.exists():
            index = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/")
            with urllib.request.urlopen(f"{index}/{name}/") as page:
                link = re.search(
                    rf'href="([^"]+-{re.escape(version)}\.tar\.gz)', page.read().decode()
                )
            url = urllib.parse.urljoin(f"{index}/{name}/", html.unescape(link[1]))
            with (
                urllib.request.urlopen(url) as data,
                tarfile.open(fileobj=data, mode="r|gz") as tar,
            ):
                tar.extractall(folder, filter="data")
        return next(folder.iterdir())
