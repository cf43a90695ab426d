"""Writes the nightly run's jobs as a pipeline of Buildkite or of GitLab. Both take JSON as YAML."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelgate.ci.jobs import Job, list_builds

Pipeline = dict[str, object]
_PARTS, _VENV = "reports/parts", "/tmp/kernelgate-venv"
# The folders of the cache that hold what the emulator and Triton have compiled.
_KERNELS = ("kernels", "triton")


@dataclass(frozen=True)
class Commands:
    """The shell commands of the jobs. `source` is what pip installs kernelgate from."""

    matrix: str
    source: str
    baseline: str | None = None

    def _install(self, python: str) -> list[str]:
        program = f"python{'.'.join(python.split('.')[:2]) or 3}"
        pip = [f"{_VENV}/bin/pip", "install", "--quiet", self.source]
        return [f"{program} -m venv --clear {_VENV}", shlex.join(pip)]

    def run(self, job: Job) -> list[str]:
        python, own = [f"{_VENV}/bin/python", "-P", "-m"], [self.matrix, *job.arguments]
        options = [f"--baseline={self.baseline}"] if self.baseline else []
        return [
            *self._install(job.environment.python),
            shlex.join([*python, "kernelgate.install", *own]),
            shlex.join(
                [*python, "kernelgate", "run", *own, *options, f"--out={_PARTS}/{job.name}"]
            ),
        ]

    def report(self, jobs: Sequence[Job]) -> list[str]:
        """Names every planned part, so that one which died is missed."""
        parts = (f"{_PARTS}/{job.name}" for job in jobs)
        targets = dict.fromkeys(f"--target={job.target}" for job in jobs if job.target)
        merge = [f"{_VENV}/bin/kernelgate", "report", *parts, *targets]
        return [*self._install(""), shlex.join(merge)]


def _variables(cache: str) -> dict[str, str]:
    return {"KERNELGATE_CACHE": cache, "TRITON_CACHE_DIR": f"{cache}/triton"}


def _key(name: str) -> str:
    return f"kernelgate-{name.replace('.', '_')}"


def buildkite(jobs: Sequence[Job], commands: Commands) -> Pipeline:
    """Returns Buildkite's steps. A build's objects reach its shards as an artifact."""
    cache = "/tmp/kernelgate-cache"

    def step(job: Job, lines: list[str], **more: object) -> Pipeline:
        queue = job.labels[-1] if job.labels else "arm64" if job.host == "aarch64" else ""
        folders = [f"{cache}/{each}" for each in ("objects", *_KERNELS)]
        return {
            "label": f"kernelgate {job.name}",
            "key": _key(job.name),
            **({"agents": {"queue": queue.replace("$", "$$")}} if queue else {}),
            "env": _variables(cache),
            "cache": {"name": _key(job.name).replace("_", "-"), "paths": folders},
            "commands": _without_expansion(lines),
            **more,
        }

    def build(job: Job) -> Pipeline:
        archive = f"{_key(job.name)}.tar"
        upload = f"cd /tmp && tar -cf {archive} -C {cache} objects"
        return step(
            job, [*commands.run(job), f"{upload} && buildkite-agent artifact upload {archive}"]
        )

    def part(job: Job) -> Pipeline:
        lines, results = commands.run(job), f"{_PARTS}/{job.name}/**/*"
        if not job.build:
            return step(job, lines, artifact_paths=results)
        # If the build has failed, each shard builds again, and reports the failure.
        archive = f"{_key(job.build)}.tar"
        fetch = f"if buildkite-agent artifact download {archive} /tmp; then"
        unpack = f"{fetch} mkdir -p {cache} && tar -xf /tmp/{archive} -C {cache}; fi"
        after = {"depends_on": _key(job.build), "allow_dependency_failure": True}
        return step(job, [unpack, *lines], artifact_paths=results, **after)

    download = f"buildkite-agent artifact download '{_PARTS}/*' . || true"
    report = {
        "label": "kernelgate report",
        "depends_on": [_key(job.name) for job in jobs],
        "allow_dependency_failure": True,
        "commands": _without_expansion([download, *commands.report(jobs)]),
        "artifact_paths": "reports/*",
    }
    return {"steps": [*map(build, list_builds(jobs)), *map(part, jobs), report]}


def _without_expansion(lines: Sequence[str]) -> list[str]:
    return [line.replace("$", "$$") for line in lines]


def gitlab(jobs: Sequence[Job], commands: Commands) -> Pipeline:
    """Returns a child pipeline of GitLab's. A build's objects reach its shards in the cache."""

    def common(job: Job, stage: str) -> Pipeline:
        tags = job.labels or (["saas-linux-small-arm64"] if job.host == "aarch64" else [])
        objects = {
            "key": f"{_key(job.build or job.name)}-objects",
            "paths": [".kernelgate/objects"],
            "policy": "pull" if job.build else "pull-push",
        }
        kernels = {"key": _key(job.name), "paths": [f".kernelgate/{each}" for each in _KERNELS]}
        return {
            "stage": stage,
            "image": f"python:{job.environment.python or '3.12'}",
            **({"tags": list(tags)} if tags else {}),
            "cache": [each | {"when": "always"} for each in (objects, kernels)],
            "script": commands.run(job),
        }

    def part(job: Job) -> Pipeline:
        artifacts = {"when": "always", "paths": [f"{_PARTS}/{job.name}"]}
        needs = [_key(job.build)] if job.build else []
        return common(job, "test") | {"needs": needs, "when": "always", "artifacts": artifacts}

    junit = {"junit": "reports/junit.xml"}
    return {
        "stages": ["build", "test", "report"],
        "variables": _variables("$CI_PROJECT_DIR/.kernelgate"),
        **{_key(job.name): common(job, "build") for job in list_builds(jobs)},
        **{_key(job.name): part(job) for job in jobs},
        "kernelgate-report": {
            "stage": "report",
            "image": "python:3.12",
            "when": "always",
            "script": commands.report(jobs),
            "artifacts": {"when": "always", "paths": ["reports"], "reports": junit},
        },
    }


PIPELINES: dict[str, Callable[[Sequence[Job], Commands], Pipeline]] = {
    "buildkite": buildkite,
    "gitlab": gitlab,
}
