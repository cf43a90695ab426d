"""The names of the checks, and the finding codes that each can give."""

CODES: dict[str, tuple[str, ...]] = {
    "build": (
        "arch-not-built",
        "build-error",
        "compile-error",
        "compiler-killed",
        "download-failed",
        "environment-mismatch",
        "host-differs",
        "link-error",
        "no-device-code",
        "not-compiled",
        "source-dropped",
        "timeout",
    ),
    "symbols": (
        "alternative-backend",
        "driver-too-old",
        "floor-raised",
        "glibc-too-new",
        "missing-library",
        "sibling-symbol",
        "torch-not-checked",
        "undefined-symbol",
    ),
    "import": (
        "driver-stub",
        "import-crash",
        "import-error",
        "missing-requirement",
        "needs-gpu",
        "timeout",
    ),
    "ops": ("op-missing", "op-unreachable", "op-without-impl", "op-without-schema"),
    "images": (
        "hollow-kernel",
        "needless-arch-suffix",
        "no-image",
        "ptx-too-new",
        "run-time-kernels",
        "unknown-image",
    ),
    "launch": (
        "command-failed",
        "hollow-kernel",
        "launch-limit",
        "no-image",
        "not-judged",
        "not-reached",
        "nothing-launched",
        "shared-memory",
        "timeout",
        "unmodelled-api",
    ),
    "accuracy": (
        "accuracy-drop",
        "accuracy-error",
        "kernels-not-used",
        "needs-gpu",
        "no-kernel-ran",
        "not-gsm8k",
        "timeout",
    ),
}

# Any cell can hold these, or the report itself. They are about the run, so none can be allowed.
RUN_CODES = ("could-not-check", "missing-cell", "stale-allowance")
