"""An out-of-tree platform for vLLM 0.10.0, whose only kv-cache dtype is `fp8_inc`."""


def register() -> str:
    return "example_platform.platform.ExamplePlatform"
