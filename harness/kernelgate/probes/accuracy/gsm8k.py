"""Loads and scores lm-eval's tasks, and points its gsm8k at the data that kernelgate has."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from kernelgate.probes.ipc.messages import ModelAnswer, Questions
from kernelgate.report.model import Score
from kernelgate.support.files import digest


class Tasks:
    """Loads lm-eval's tasks. lm-eval takes seconds to import, so it is imported on demand."""

    def __init__(self, questions: Questions, folder: Path, answer: ModelAnswer) -> None:
        """`folder` gets the data's files, and `answer` records whether the data is built in."""
        self._questions, self._folder, self._answer = questions, folder, answer

    @cached_property
    def data(self) -> dict[str, list[dict[str, str]]]:
        found = self._questions.named or _download()
        self._answer.built_in = not found
        return found or self._questions.built_in

    def _gsm8k(self) -> dict[str, Any]:
        import lm_eval
        import yaml

        folder = self._folder
        files = {split: folder / f"{split}.jsonl" for split in self.data}
        for split, file in files.items():
            file.write_text("".join(json.dumps(row) + "\n" for row in self.data[split]))
        source = Path(lm_eval.__file__).parent / "tasks" / "gsm8k" / "gsm8k.yaml"
        task: dict[str, Any] = yaml.safe_load(source.read_text())
        del task["dataset_name"], task["tag"]
        options = {"data_files": {k: str(v) for k, v in files.items()}, "cache_dir": str(folder)}
        return task | {"dataset_path": "json", "dataset_kwargs": options}

    def load(self, names: list[str], shots: int | None) -> dict[str, Any]:
        """Returns the tasks by name. A lack of data fails here, before any model runs."""
        from lm_eval.tasks import TaskManager

        if "gsm8k" in names and len(self.data["train"]) < (5 if shots is None else shots):
            raise ValueError(f"train.jsonl has too few questions for {shots or 5} shots")
        manager = TaskManager(include_defaults=names != ["gsm8k"])
        tasks: dict[str, Any] = {}
        for name in names:
            loaded = manager.load([self._gsm8k() if name == "gsm8k" else name])
            found = loaded["tasks"] | loaded["groups"]
            # A tag, or the path of a task's file, stands for the tasks that it loads.
            tasks |= {name: found[name]} if name in found else loaded["tasks"]
        return tasks

    def questions(self, limit: int) -> list[tuple[str, str]]:
        """Returns the first `limit` prompts, with no examples, each with its right answer."""
        task = self.load(["gsm8k"], 0)["gsm8k"]
        docs = task.test_docs().to_list()[:limit]
        return [(task.doc_to_text(doc), task.doc_to_target(doc)) for doc in docs]


def _download() -> dict[str, list[dict[str, str]]] | None:
    import datasets

    try:
        hub = datasets.load_dataset("openai/gsm8k", "main")
    except Exception as error:  # The hub's clients raise many kinds.
        print(f"gsm8k is not to be had from the hub: {error}")
        return None
    return {split: hub[split].to_list() for split in ("train", "test")}


def parts_of(task: Any) -> list[Any]:
    """Returns the tasks of a group, or else the task itself."""
    return list(task.get_all_tasks()) if hasattr(task, "child_names") else [task]


def score(model: Any, tasks: dict[str, Any], options: dict[str, Any]) -> list[Score]:
    """Evaluates a model, and returns each metric of each task, with each question's mark."""
    import lm_eval
    from lm_eval.tasks import TaskManager

    results = lm_eval.simple_evaluate(
        model,
        tasks=list(tasks.values()),
        task_manager=TaskManager(include_defaults=False),
        bootstrap_iters=0,
        **options,
    )
    scores = []
    for name, task in tasks.items():
        parts = [t.task_name for t in parts_of(task)] if hasattr(task, "child_names") else [name]
        samples = [
            sample
            for part in parts
            for sample in sorted(results["samples"][part], key=lambda each: each["doc_id"])
        ]
        for key, value in results["results"][name].items():
            metric, _, kind = key.partition(",")
            if own := [each for each in samples if each["filter"] == kind and metric in each]:
                marks = [each[metric] for each in own]
                binary = all(mark in (0, 1) for mark in marks)
                scores.append(
                    Score(
                        task=name,
                        metric=key,
                        value=float(value),
                        questions=len(own),
                        right="".join(str(int(mark)) for mark in marks) if binary else "",
                        sample=digest([(s["doc_hash"], s["prompt_hash"]) for s in own]),
                    )
                )
    return scores
