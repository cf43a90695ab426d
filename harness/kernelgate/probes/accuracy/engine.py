"""Scores an lm-eval backend: an engine of the project's own, or a client of its server."""

import importlib
from pkgutil import resolve_name
from typing import Any

from kernelgate.probes.accuracy import gsm8k
from kernelgate.probes.accuracy.calls import Calls
from kernelgate.probes.ipc.child import Exchange, enter_project, leave, settle
from kernelgate.probes.ipc.messages import ENGINE, EngineAnswer, EngineRequest


def _backend(request: EngineRequest) -> Any:
    from lm_eval.api.registry import get_model

    # Importing the project is how it registers a backend, or puts its ops into one.
    for module in request.modules:
        importlib.import_module(module)
    name = request.backend
    return resolve_name(name) if ":" in name else get_model(name)


def _tokenizer(request: EngineRequest, tasks: dict[str, Any]) -> dict[str, Any]:
    """Returns the tokenizer arguments for a server's lm-eval client.

    The client needs a tokenizer to score given text, and to apply a chat template itself.
    """
    if request.server is None:
        return {}
    parts = (part for task in tasks.values() for part in gsm8k.parts_of(task))
    scored = [part.task_name for part in parts if part.OUTPUT_TYPE != "generate_until"]
    if request.server.is_chat and scored:
        raise ValueError(
            f"{scored[0]} needs log-likelihoods, which a chat endpoint does not give. Give the "
            'scenario endpoint = "/v1/completions".'
        )
    if request.server.is_chat or not (scored or request.options["apply_chat_template"]):
        return {}
    name = request.server.tokenizer
    found = {"tokenizer_backend": "huggingface", "tokenizer": name} if name else {}
    return {"tokenizer_backend": "auto", "tokenized_requests": True} | found


def _evaluate(exchange: Exchange[EngineRequest, EngineAnswer]) -> None:
    from lm_eval.utils import simple_parse_args_string

    request = exchange.request
    exchange.stage(f"loading the data of {', '.join(request.tasks)}")
    data = gsm8k.Tasks(request.model.questions, exchange.folder, exchange.answer)
    tasks = data.load(request.tasks, request.options["num_fewshot"])
    calls, own = Calls(request.model.ops), request.own_args
    args = request.args | _tokenizer(request, tasks)
    args |= simple_parse_args_string(own) if isinstance(own, str) else own
    exchange.stage(f"finding the backend {request.backend}")
    backend = _backend(request)
    patch = request.patch and resolve_name(request.patch)
    calls.wrap_functions()
    exchange.stage(f"starting {request.backend}", subject=not request.server)
    model = backend.create_from_arg_obj(args)
    if request.server and request.options["apply_chat_template"]:
        # A tokenizer that has no template fails here, before the server can be blamed.
        model.apply_chat_template([{"role": "user", "content": ""}])
    if patch:
        patch(model.model, **request.patch_options)
    calls.wrap_functions()
    exchange.stage(f"{request.backend} answers", subject=True)
    scores = gsm8k.score(model, tasks, request.options)
    settle()
    if asked := request.comparison:
        from kernelgate.probes.accuracy.log_probs import Comparison

        exchange.stage("preparing the comparison with transformers")
        exchange.answer.compared = Comparison(exchange, asked, model, data, calls).run()
    exchange.answer.scores, exchange.answer.calls = scores, dict(calls.counts)
    exchange.save()


def main() -> None:
    exchange = Exchange(ENGINE)
    try:
        enter_project(exchange.request.model.wheel, exchange.request.model.project)
        _evaluate(exchange)
    except (Exception, SystemExit) as error:
        exchange.fail(error)
    leave()
