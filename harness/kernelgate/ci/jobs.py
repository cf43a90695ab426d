"""Lists the jobs of a nightly run, for a CI to fan out or for nox to run in turn.

This module needs only the standard library.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile

from kernelgate.config.environments import Wanted, release_of
from kernelgate.config.matrix import Matrix
from kernelgate.cuda.targets import DEFAULT_TARGETS, Target
from kernelgate.errors import InputError

_HOSTED = {"x86_64": "ubuntu-24.04", "aarch64": "ubuntu-24.04-arm"}


@dataclass(frozen=True)
class Job:
    # The job's name, which is also the name of the folder for its part of the report.
    name: str
    environment: Wanted
    # The arguments for `kernelgate run`.
    arguments: tuple[str, ...]
    # The job's target. It is empty for a release wheel, which is for all targets.
    target: str
    # The runner's labels, if the user has given any, and the CPU that the job needs.
    labels: tuple[str, ...]
    host: str = "x86_64"
    # For a shard, the name of the job that builds for all the target's shards.
    build: str = ""

    @property
    def runner(self) -> tuple[str, ...]:
        """The labels of the job's runner on GitHub."""
        return self.labels or (_HOSTED[self.host],)

    def to_json(self) -> dict[str, object]:
        wanted = self.environment
        return {
            "name": self.name,
            "target": self.target,
            "environment": wanted.name,
            **{key: getattr(wanted, key) for key in ("python", "torch", "cuda")},
            "runner": list(self.runner),
            "arguments": " ".join(self.arguments),
            "build": self.build,
        }


def list_jobs(matrix: Matrix, gpu_runners: Mapping[Target, str] | None = None) -> list[Job]:
    """Returns a job for each environment and target, and a release job for each environment.

    With `[launch] shards`, a target has a job for each shard. A target with a GPU runner gets one
    more job, which must find its GPU. A project of which no wheel is made has no release job.
    """
    targets, gpus, jobs = matrix.targets or DEFAULT_TARGETS, gpu_runners or {}, []
    if unknown := [str(target) for target in gpus if target not in targets]:
        raise InputError(f"The matrix has no target {unknown[0]}. Add it, or drop its GPU runner.")
    for wanted in matrix.environments or [Wanted()]:
        chosen = (f"--environment={wanted.name}",) if matrix.environments else ()
        prefix = f"{wanted.name}-" if matrix.environments else ""
        for target in targets:
            recipe, own = matrix.recipe(target), (*chosen, f"--target={target}")
            host = recipe.host or target.host or "x86_64"
            jobs += _in_shards(
                Job(f"{prefix}{target}", wanted, own, str(target), recipe.runner, host), matrix
            )
            if target in gpus:
                demanding, labels = (*own, "--require-gpu"), ("self-hosted", gpus[target])
                jobs.append(Job(f"{prefix}{target}-gpu", wanted, demanding, str(target), labels))
        if matrix.is_run_in_place:
            continue
        hosts = {matrix.recipe(target).host for target in targets}
        host = "aarch64" if hosts == {"aarch64"} else "x86_64"
        jobs.append(Job(release_of(wanted.name), wanted, (*chosen, "--release"), "", (), host))
    return jobs


def _in_shards(job: Job, matrix: Matrix) -> list[Job]:
    """Splits a target's job. The first shard also runs the checks other than `launch`."""
    total = matrix.launch.shards if matrix.launch else 1
    if total == 1:
        return [job]
    return [
        replace(
            job,
            name=f"{job.name}-{number}of{total}",
            arguments=(
                *job.arguments,
                f"--shard={number}/{total}",
                *["--check=launch"][: number - 1],
            ),
            build="" if matrix.is_run_in_place else f"{job.name}-build",
        )
        for number in range(1, total + 1)
    ]


def list_builds(jobs: Iterable[Job]) -> list[Job]:
    """Returns the jobs that run before the shards, and fill the object cache for them."""

    def build_of(shard: Job) -> Job:
        own = takewhile(lambda word: not word.startswith("--shard"), shard.arguments)
        return replace(shard, name=shard.build, arguments=(*own, "--check=build"), build="")

    return list({job.build: build_of(job) for job in jobs if job.build}.values())


def parse_runners(texts: Iterable[str]) -> dict[Target, str]:
    """Returns the runner label for each target. Each text holds any number of `TARGET=LABEL`."""
    pairs = [word.partition("=") for text in texts for word in text.replace(",", " ").split()]
    if bad := [name for name, _, label in pairs if not label]:
        raise InputError(f"The GPU runner {bad[0]!r} has no label. Write it as sm90=h100.")
    return {Target.parse(name): label for name, _, label in pairs}
