"""What each probe is asked, and what it answers. Both sides import this, and it needs no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct, field

from kernelgate.config.accuracy import Accuracy
from kernelgate.config.platforms import Platforms
from kernelgate.probes.accuracy.error_stats import ErrorStats
from kernelgate.probes.vary.op_calls import Kind, OpCall
from kernelgate.report.model import Op, Score

# This file gets the traceback of an exception in a probe's own code.
TRACEBACK_FILE = "traceback.txt"
REQUEST_FILE, ANSWER_FILE = "request.json", "answer.json"


def to_plain(message: object) -> Any:
    """Converts a message to built-in types.

    Paths become text. The TOML reader's decimals, which have a class of their own, become floats.
    """
    return msgspec.to_builtins(
        message, enc_hook=lambda value: float(value) if isinstance(value, float) else str(value)
    )


def from_plain(data: object, kind: Any) -> Any:
    return msgspec.convert(data, kind, dec_hook=lambda wanted, value: wanted(value))


# `json` writes and reads the text, because a measurement may be NaN, and a file's name need not be
# UTF-8.


def encode(message: object) -> str:
    return json.dumps(to_plain(message))


def decode(text: str, kind: Any) -> Any:
    return from_plain(json.loads(text), kind)


class Wheel(Struct, frozen=True):
    """What the package needs in order to load here as it would from site-packages on a GPU host."""

    site: str
    top_level: tuple[str, ...]
    preload: tuple[str, ...]


class Failure(Struct, frozen=True, tag=True):
    """An exception, or else how a forked process ended without one."""

    # The exception's type and message, and its innermost cause.
    error: str = ""
    # The module that was not found, if a missing module is among the exception's causes.
    absent_module: str = ""
    # Whether uncomputed values could have caused the exception.
    by_values: bool = False
    exit: int | None = None
    timed_out: bool = False
    # Whether the process was ended because it took more memory than it was allowed.
    is_too_large: bool = False
    output: str = ""


class Answer(Struct, kw_only=True):
    """A probe's answer. The probe saves it after each change, so a crash loses nothing earlier."""

    stage: str = ""
    # Whether a failure in this stage would be the fault of what is being checked.
    in_subject: bool = False
    failure: Failure | None = None


# load


class LoadJob(Struct, frozen=True):
    """One thing to load: the library in `file` if that is given, and else a module to import."""

    name: str
    module: str
    file: str = ""
    # Libraries to load first, in this order. Stand-ins and siblings get RTLD_GLOBAL.
    stand_ins: tuple[str, ...] = ()
    preload: tuple[str, ...] = ()
    siblings: tuple[str, ...] = ()


class LoadRequest(Struct, frozen=True):
    wheel: Wheel
    jobs: tuple[LoadJob, ...]
    timeout: int


class Loaded(Struct, frozen=True, tag=True):
    ops: tuple[Op, ...]
    defined_in_python: tuple[str, ...]
    # What the result depends on: every module and library of the process.
    files: tuple[str, ...] = ()


class LoadAnswer(Answer):
    results: list[Loaded | Failure] | None = None


# scenario

Stage = Literal["load", "infer", "done"]


class ScenarioRequest(Struct, frozen=True):
    wheel: Wheel
    project: Path
    load: str
    infer: str
    args: tuple[str, ...]
    # The line that the probe prints between `load` and `infer`.
    divider: str


class ScenarioAnswer(Answer):
    # The last stage reached, or None until the probe has found both functions.
    reached: Stage | None = None


# platforms


class PlatformsRequest(Struct, frozen=True):
    wheel: Wheel
    project: Path
    settings: Platforms


class Claims(Struct, frozen=True, tag=True):
    # For each value: whether the platform claims to support it, or the text of what the hook
    # raised.
    answers: dict[str, bool | str]


class NoHardware(Struct, frozen=True, tag=True):
    """A plugin says that its hardware is absent."""


class Asked(Struct, frozen=True):
    """One platform, with what it claims and what happened when the core tried it."""

    name: str
    module: str
    claims: Claims | NoHardware | Failure
    # For each value that the core tried: its failure, or None if it ran.
    tried: dict[str, Failure | None]


class PlatformsAnswer(Answer):
    base: Claims | Failure | None = None
    platforms: list[Asked] = field(default_factory=list)


# accuracy and engine


class Questions(Struct, frozen=True):
    """The gsm8k questions, by split.

    If the user has named none, the Hugging Face hub's are preferred to the built-in ones.
    """

    named: dict[str, list[dict[str, str]]] | None
    built_in: dict[str, list[dict[str, str]]]


class ModelRequest(Struct, frozen=True):
    wheel: Wheel
    project: Path
    questions: Questions
    ops: tuple[str, ...]


class ModelAnswer(Answer):
    built_in: bool = False


class Server(Struct, frozen=True):
    """What an lm-eval client must know of the server that it asks."""

    is_chat: bool
    # The model whose tokenizer the server uses. This is empty if only the server can tell.
    tokenizer: str


class ReferenceCache(Struct, frozen=True):
    """The folder of cached references, and hashes of the code that computes them."""

    folder: Path
    # `code` is of kernelgate's code, and `patch_code` of the project's reference patch.
    code: list[str]
    patch_code: str


class ToCompare(Struct, frozen=True):
    """The request to compare an engine with transformers, as `settings` say."""

    settings: Accuracy
    # Whether transformers answers the engine's questions too.
    answers: bool
    cache: ReferenceCache
    # The folder for saved calls that depart from their reference.
    examples: Path


class EngineRequest(Struct, frozen=True):
    model: ModelRequest
    backend: str
    tasks: list[str]
    # `args` are the backend's arguments, and `own_args` the matrix file's, which override them.
    # `options` are lm-eval's own.
    args: dict[str, Any]
    own_args: dict[str, Any] | str
    options: dict[str, Any]
    # The modules to import before the backend is looked up.
    modules: list[str]
    patch: str
    patch_options: dict[str, Any]
    server: Server | None = None
    comparison: ToCompare | None = None


class AccuracyRequest(Struct, frozen=True):
    model: ModelRequest
    settings: Accuracy
    capability: str
    virtual: bool
    cache: ReferenceCache
    # The folder for saved calls that depart from their reference.
    examples: Path


class Reference(Struct, frozen=True):
    """The reference model's results in one dtype. `steps` and `noise` have an item per question."""

    # How many of each question's tokens were decoded one at a time.
    steps: list[int]
    # The reference's own KL divergence from fp32, at each token.
    noise: list[list[float]]
    scores: list[Score]


class CallSite(NamedTuple):
    op: str
    layer: str
    phase: str
    # Whether the op has no reference, so that the layer that calls it was compared.
    whole_layer: bool


class Measured(Struct, frozen=True):
    kl: list[list[float]]
    calls: dict[str, int]
    # The call sites in the order of the calls, each with the error statistics of each output.
    op_stats: list[tuple[CallSite, list[ErrorStats]]]
    # For each op: why its reference could not be used, and the file of a call that departs.
    refusals: dict[str, str]
    examples: dict[str, Path]


class EngineCompared(Struct, frozen=True):
    dtype: str
    routes: bool
    reference: Reference
    measured: Measured


class EngineAnswer(ModelAnswer):
    scores: list[Score] | None = None
    calls: dict[str, int] = field(default_factory=dict)
    compared: EngineCompared | None = None


class CaseAnswer(Answer):
    """The results of one case. Each part is None until the case has got that far."""

    reference: Reference | None = None
    measured: Measured | None = None
    scores: list[Score] | None = None


class AccuracyAnswer(ModelAnswer):
    # The name of the real GPU that the probe uses, if any.
    gpu: str = ""
    # Whether the model is a mixture of experts.
    routes: bool = False
    # The name of the current case, and the results of each case so far.
    case: str | None = None
    cases: dict[str, CaseAnswer] = field(default_factory=dict)


# vary

TIME_RAN_OUT = "the time ran out"


class VaryJob(NamedTuple):
    call: OpCall
    kind: Kind


class VaryRequest(Struct, frozen=True):
    wheel: Wheel | None
    jobs: tuple[VaryJob, ...]
    # The faults that the command itself has shown.
    known: tuple[str, ...]
    # The time for all jobs, and the memory that the target's real GPU has.
    seconds: int
    gib: int


class FaultyCall(Struct, frozen=True):
    """A call that shows a fault. `test` is its name for the device server."""

    call: OpCall
    test: str
    fault: str


class LayoutDifference(Struct, frozen=True):
    """Two calls with the same values, and the place among their results of one that differs."""

    call: OpCall
    reference: OpCall
    result: int
    text: str


class Varied(Struct, tag=True):
    """The results of one job.

    `last` keeps the last variation that was tried, in case that variation ends the process.
    """

    # The modules that define the call's op.
    imports: tuple[str, ...] = ()
    tried: int = 0
    # Whether the recorded call itself has worked.
    has_repeated: bool = False
    last: OpCall | None = None
    shown: list[FaultyCall] = field(default_factory=list)
    difference: LayoutDifference | None = None
    # Why the call could not be varied, or not to the end.
    obstacle: str = ""
    crash: int | None = None


class VaryAnswer(Answer):
    varied: list[Varied] = field(default_factory=list)


RequestT = TypeVar("RequestT")
AnswerT = TypeVar("AnswerT", bound=Answer)


@dataclass(frozen=True)
class Probe(Generic[RequestT, AnswerT]):
    # The name of a module under `kernelgate.probes` that has a `main`.
    name: str
    request: type[RequestT]
    answer: type[AnswerT]


LOAD = Probe("load", LoadRequest, LoadAnswer)
SCENARIO = Probe("scenario", ScenarioRequest, ScenarioAnswer)
PLATFORMS = Probe("platforms", PlatformsRequest, PlatformsAnswer)
ENGINE = Probe("accuracy.engine", EngineRequest, EngineAnswer)
ACCURACY = Probe("accuracy.patched", AccuracyRequest, AccuracyAnswer)
VARY = Probe("vary.main", VaryRequest, VaryAnswer)
