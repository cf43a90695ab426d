"""`audit --plugin`. Every file here raises if it is imported."""

import pytest

import kernelgate
from kernelgate.drift import find_drift
from kernelgate.drift.tree import Tree

BOMB = "raise SystemExit('imported')\n"
CORE = {
    "tiny/__init__.py": "from .platforms import *\nfrom os.path import join",
    "tiny/platforms/__init__.py": "from .interface import Platform as Platform",
    "tiny/platforms/interface.py": "class Platform:\n    @classmethod\n    def backend(cls, name, size, *, mla=False): ...",
    "tiny/lazy.py": "def __getattr__(name): ...",
    "tiny/loop.py": "from tiny.loop import *\nfrom typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import hint\ndeclared: int",
    "tiny/late.py": "try:\n    first, second = 1, 2\nfinally:\n    pass\ndef start():\n    global made\n    made = 1",
    "tiny/space/deep.py": "",
    "tiny/unrelated.py": "this is no Python",
}
OVERRIDE = "import tiny\nclass Middle(tiny.Platform): ...\nclass Npu(Middle):\n    def extra(self, x): ...\n    @classmethod\n    def backend(cls, {}): ..."


def drift(shop, source):
    for name, text in (CORE | {"npu/__init__.py": source}).items():
        shop.write(name, f"{text}\n{BOMB}")
    return find_drift(Tree(shop.folder / "tiny"), [Tree(shop.folder / "npu")]).findings


@pytest.mark.parametrize(
    "source",
    [
        "from tiny import Platform, join, lazy, __version__",
        "from tiny.lazy import anything",
        "from tiny.late import second, made",
        "import tiny.space.deep\nfrom tiny.space import deep",
        "try:\n    from tiny import new\nexcept ImportError:\n    from tiny import old",
        "if core_version >= 2:\n    from tiny.newer import x",
        "if typing.TYPE_CHECKING:\n    from tiny import Hint",
        "import tiny\ntiny.added = 1\nfrom tiny import added",
        OVERRIDE.format("name, size, *, mla=False"),
        OVERRIDE.format("which, size, more=1, mla=False"),
        OVERRIDE.format("*args, **kwargs"),
    ],
)
def test_no_drift(shop, source):
    assert drift(shop, source) == ()


@pytest.mark.parametrize(
    ("source", "subject", "severity"),
    [
        ("from tiny import Gone", "tiny.Gone", "error"),
        ("def late():\n    import tiny.gone.deeper", "tiny.gone.deeper", "error"),
        ("from tiny.loop import hint", "tiny.loop.hint", "error"),
        ("from tiny.loop import declared", "tiny.loop.declared", "error"),
        ("try:\n    from tiny import Gone\nexcept KeyError:\n    pass", "tiny.Gone", "error"),
        (OVERRIDE.format("name, *, mla=False"), "Npu.backend", "error"),
        (OVERRIDE.format("name, size, dtype, *, mla=False"), "Npu.backend", "error"),
        (OVERRIDE.format("name, size"), "Npu.backend", "error"),
        (
            OVERRIDE.format("name, size, own") + "\nNpu()\nNpu.backend(1, 2, 3)",
            "Npu.backend",
            "note",
        ),
        (OVERRIDE.format("name") + "\nNpu()\nNpu.backend(1)", "Npu.backend", "error"),
        (OVERRIDE.format("size, name, mla=False"), "Npu.backend", "warning"),
    ],
)
def test_drift(shop, source, subject, severity):
    assert [(f.code, f.subject, f.severity) for f in drift(shop, source)] == [
        ("plugin-drift", subject, severity)
    ]


def test_audit_shows_both_sides_and_parses_only_what_the_plugin_needs(shop):
    core = shop.wheel(CORE)
    plugin = shop.write(
        "plugin/src/npu/__init__.py", OVERRIDE.format("name, *, mla=False")
    ).parents[2]
    run = shop.kernelgate("audit", core, "--target=sm90", "--plugin", plugin)
    finding = run.only("sm90", "platforms", "plugin-drift")
    assert finding.message == (
        "Npu.backend(name, *, mla=…) overrides Platform.backend(name, size, *, mla=…) of "
        "tiny/platforms/interface.py:3, and it does not take size."
    )
    cell = run.report.cell("sm90", "platforms")
    assert (run.code, cell.evidence, finding.file, finding.line) == (
        1,
        "static",
        "npu/__init__.py",
        6,
    )
    assert "3 of the core's 8 modules" in cell.summary
    shop.kernelgate("audit", core, "--plugin", shop.write("bad.whl", "PK")).assert_refused(
        2, "corrupt"
    )
    assert shop.kernelgate("audit", core, "--plugin", shop.write("other/a.py", "").parent).code == 3


@pytest.mark.parametrize(
    ("base", "caller", "is_dropped"),
    [
        ("class Platform: ...", "", True),
        ("class Platform: ...\nclass Cuda(Platform):\n    def backend(self): ...", "", True),
        ("class Platform: ...", "platform.backend()", False),
        ("class Platform: ...", "getattr(platform, 'backend', None)", False),
        (
            CORE["tiny/platforms/interface.py"].replace("Platform", "Root")
            + "\nclass Platform(Root): ...",
            "",
            False,
        ),
    ],
    ids=["gone", "left in a sibling", "still called", "still looked up", "moved up"],
)
def test_an_override_that_the_core_has_dropped_since_the_baseline(shop, base, caller, is_dropped):
    plugin = shop.write("npu/__init__.py", OVERRIDE.format("name, size, *, mla=False")).parent
    options = {"targets": ["sm90"], "plugins": [plugin]}
    old = shop.wheel(CORE)
    new = shop.wheel(CORE | {"tiny/platforms/interface.py": base, "tiny/engine.py": caller})
    kernelgate.audit(old, out=shop.folder / "old", **options)
    for baseline in (None, old, shop.folder / "old/report.json"):
        report = kernelgate.audit(new, baseline=baseline, out=shop.folder / "new", **options)
        found = [(f.subject, f.severity, f.line) for f in report.cell("sm90", "platforms").findings]
        assert found == [("Npu.backend", "warning", 6)] * bool(is_dropped and baseline)
