"""lm-eval's own gsm8k task, pointed at local files."""

import json
from pathlib import Path
from typing import Any

import datasets
import lm_eval
import yaml
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

_BATCH = 8


def download() -> dict[str, list[dict[str, str]]] | None:
    try:
        hub = datasets.load_dataset("openai/gsm8k", "main")
    except Exception as error:  # The hub's clients raise many kinds.
        print(f"gsm8k is not to be had from the hub: {error}")
        return None
    return {split: hub[split].to_list() for split in ("train", "test")}


def make_task(data: dict[str, list[dict[str, str]]], folder: Path) -> dict[str, Any]:
    files = {split: folder / f"{split}.jsonl" for split in data}
    for split, file in files.items():
        file.write_text("".join(json.dumps(row) + "\n" for row in data[split]))
    source = Path(lm_eval.__file__).parent / "tasks" / "gsm8k" / "gsm8k.yaml"
    task: dict[str, Any] = yaml.safe_load(source.read_text())
    del task["dataset_name"], task["tag"]
    options = {"data_files": {k: str(v) for k, v in files.items()}, "cache_dir": str(folder)}
    return task | {"dataset_path": "json", "dataset_kwargs": options}


def answer(
    model: Any, tokenizer: Any, task: dict[str, Any], settings: dict[str, Any]
) -> dict[str, Any]:
    """Generates answers. Returns the exact match, and each bare question with its answer."""
    results = lm_eval.simple_evaluate(
        HFLM(pretrained=model, tokenizer=tokenizer, batch_size=_BATCH),
        tasks=[dict(task)],
        task_manager=TaskManager(include_defaults=False),
        num_fewshot=settings["shots"],
        limit=settings["limit"],
        gen_kwargs={"max_gen_toks": settings["max_tokens"]},
        bootstrap_iters=0,
    )
    samples = {sample["doc_id"]: sample for sample in results["samples"]["gsm8k"]}
    return {
        "exact_match": float(results["results"]["gsm8k"]["exact_match,flexible-extract"]),
        "questions": [
            (
                task["doc_to_text"].replace("{{question}}", sample["doc"]["question"]),
                sample["target"],
            )
            for _, sample in sorted(samples.items())
        ],
    }
