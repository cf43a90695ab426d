"""Public wheels and source archives and tools."""

import hashlib
import html
import io
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import urllib.parse
import urllib.request
import zipfile
from pathlib import Path

import zstandard

ACTIONLINT = "actionlint-1.7.12-h8bc977c_0"
ACTIONLINT_SHA256 = "1fff5ee0d83045ef90104ca83f52b4c44feb4ab2036fc7903fe9733f50721209"


class Downloads:
    """Fetches files from package registries, and keeps them between runs."""

    folder = (Path(__file__).parents[1] / ".nox" / "downloads").resolve()

    def wheel(self, name, version, machine="x86_64"):
        folder = self.folder / f"{name}-{version}-{machine}"
        if not any(folder.glob("*.whl")):
            tags = ["1", "2010", "2014", *(f"_2_{minor}" for minor in range(17, 37))]
            platforms = [f"--platform=manylinux{tag}_{machine}" for tag in tags]
            pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder]
            subprocess.run([*pip, *platforms, f"{name}=={version}"], check=True)
        return next(folder.glob("*.whl"))

    def site(self, name, version):
        """A folder for PYTHONPATH, with this package and none of its requirements."""
        folder = self.folder / f"{name}-{version}-site"
        if not folder.exists():
            pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
            subprocess.run([*pip, f"{name}=={version}"], check=True)
        return folder

    def python(self, name, *packages):
        """A Python of its own, which has these packages."""
        folder = self.folder / f"{name}-env"
        if not (folder / "installed").exists():
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            install = [folder / "bin" / "pip", "install", "--quiet"]
            subprocess.run([*install, *packages], check=True)
            (folder / "installed").touch()
        return folder.resolve() / "bin" / "python"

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

    def conda(self, name, package):
        folder = self.folder / name
        if not folder.exists():
            assert shutil.which("micromamba"), f"Install micromamba, to fetch {package}."
            create = ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", package]
            subprocess.run(create, check=True)
        return folder

    def actionlint(self):
        """Returns conda-forge's actionlint, since PyPI has none from its makers.

        The pinned build is for x86-64, so elsewhere the result is None unless PATH has one.
        """
        file = self.folder / ACTIONLINT
        if found := shutil.which("actionlint"):
            return found
        if platform.machine() != "x86_64":
            return None
        if not file.exists():
            url = f"https://conda.anaconda.org/conda-forge/linux-64/{file.name}.conda"
            with urllib.request.urlopen(url) as response:
                fetched = response.read()
            assert hashlib.sha256(fetched).hexdigest() == ACTIONLINT_SHA256
            package = zipfile.ZipFile(io.BytesIO(fetched))
            packed = package.open(f"pkg-{file.name}.tar.zst")
            with tarfile.open(fileobj=zstandard.open(packed), mode="r|") as tar:
                data = next(tar.extractfile(m).read() for m in tar if m.name == "bin/actionlint")
            self.folder.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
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
