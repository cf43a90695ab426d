import ast
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import findings_page
from kernelgate.checks import CHECKS
from kernelgate.cli.arguments import parse
from kernelgate.config.matrix import load_matrix
from kernelgate.errors import InputError
from kernelgate.report.codes import REGISTRY
from workshop import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "kernels/README.md"]


def test_the_page_of_findings_is_made_from_the_registry():
    assert findings_page.FILE.read_text() == findings_page.page(), "Run scripts/findings_page.py"


def test_the_manual_is_under_20000_words():
    manual = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md")]
    assert sum(len(page.read_text().split()) for page in manual) < 20_000


def severities_in_the_source():
    """Yields each code and severity that a call of `make_finding` or `unchecked` spells out."""
    trees = (ast.parse(file.read_text()) for file in (ROOT / "harness").rglob("*.py"))
    for call in (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name = getattr(call.func, "id", "")
        if name not in ("make_finding", "unchecked") or not isinstance(call.args[0], ast.Constant):
            continue
        code = call.args[0].value
        if name == "unchecked":
            yield code, "unchecked"
        for level in (each.value for each in call.keywords if each.arg == "level"):
            choices = [level.body, level.orelse] if isinstance(level, ast.IfExp) else [level]
            yield from ((code, each.value) for each in choices if isinstance(each, ast.Constant))


def test_the_page_of_findings_lists_each_severity_that_the_source_spells_out():
    given = {(code, level) for code, level in severities_in_the_source() if level}
    assert ("download-failed", "unchecked") in given
    assert {(code, level) for code, level in given if level not in REGISTRY[code].levels} == set()


def test_the_source_gives_every_code_of_the_registry_and_no_other():
    files = [file for file in (ROOT / "harness").rglob("*.[pc]*") if file.suffix in (".py", ".c")]
    source = "".join(file.read_text() for file in files)
    assert {code for code in REGISTRY if f'"{code}"' not in source} == set()
    assert set(re.findall(r'(?:unchecked|_finding)\(\s*"([\w-]+)"', source)) <= set(REGISTRY)
    assert len(re.findall(r"\bFinding\(", source)) == 1, "Only `make_finding` makes one."
    assert {check for entry in REGISTRY.values() for check in entry.checks} == set(CHECKS)


def examples(language):
    found = ((p, re.findall(rf"```{language}\n(.*?)```", p.read_text(), re.S)) for p in PAGES)
    return [(page.name, block) for page, blocks in found for block in blocks]


def test_every_key_of_the_matrix_file_is_documented(shop):
    text = "".join(page.read_text() for page in PAGES)
    tables = (
        "build",
        "target.sm90",
        "import",
        "launch",
        "accuracy",
        "platforms",
        "scenario",
        "allow",
    )
    for table in tables:
        with pytest.raises(InputError, match="Use one of") as caught:
            load_matrix(shop.write("m.toml", f"[{table}]\nzzz = 1"))
        keys = str(caught.value).rpartition(": ")[2].rstrip(".").split(", ")
        assert [key for key in keys if not re.search(rf"[`.]{key}[`\]]", text)] == []


@pytest.mark.parametrize(("page", "text"), [e for e in examples("toml") if "[tool." not in e[1]])
def test_the_example_matrices_load(shop, page, text):
    for plugin in re.findall(r'plugins = \["(.*?)"', text):
        shop.write(f"matrices/{plugin}/pyproject.toml", "")
    matrix = load_matrix(shop.write("matrices/m.toml", text))
    assert matrix != load_matrix(shop.folder / "matrices")


def test_every_command_in_the_docs_and_the_help_parses(shop):
    text = "".join(page.read_text() for page in PAGES) + shop.plain("--help").stdout
    text += "".join(shop.plain(name, "--help").stdout for name in ("run", "audit", "report"))
    lines = re.findall(r"^[ -]*kernelgate ([a-z]+(?: [^\s#]+)*)", text, re.M)
    assert len(lines) > 30
    assert all(parse(shlex.split(line)).action == line.split()[0] for line in lines)


def test_every_link_leads_somewhere():
    def anchors(file):
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```", "", page.read_text())
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            file = page.parent / path if path else page
            assert file.exists(), (page, path)
            assert not anchor or anchor in anchors(file), (page, anchor)


@pytest.mark.compiles
def test_the_shell_and_python_examples_run(shop):
    shop.project(name="my-project")
    library = shop.nvcc(images=("sm_90", "sm_100", "sm_120"))
    wheel = shop.wheel({"tiny/_C.so": library})
    for name in (f"dist/{wheel.name}", "hopper.whl", "blackwell.whl", "old.whl", "new.whl"):
        shutil.copy(wheel, shop.write(name, ""))
    shutil.copy(library, shop.write("site-packages/engine/_C.so", ""))
    for name in ("kernelgate.toml", "my-project/kernelgate.toml"):
        shop.write(name, 'targets = "sm121"')
    shop.write("bin/kernelgate", f'#!/bin/sh\nexec "{sys.executable}" -m kernelgate "$@"').chmod(
        0o755
    )
    path = f"{shop.folder}/bin:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "harness")}
    for program, language in ((["bash", "-exc"], "sh"), ([sys.executable, "-c"], "python")):
        for page, text in examples(language):
            done = subprocess.run(
                [*program, text], cwd=shop.folder, env=env, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{page}\n{done.stdout}{done.stderr}"
    assert done.stdout == "1 kernel: 1 native 0\n"
    assert (shop.folder / "page/report.html").exists()


@pytest.mark.compiles
def test_the_tutorial_fails_as_it_shows_and_passes_after_its_fix(shop):
    ((_, source),) = examples("py")
    program = [sys.executable, "-m", "pytest", "-q", "-p", "kernelgate.pytest_plugin"]

    def run(text):
        shop.write("test_scale.py", text)
        env = {"PYTHONPATH": ROOT / "harness", "TRITON_CACHE_DIR": shop.folder / "triton"}
        return shop.plain("--kernelgate-target=sm121", env=env, program=program)

    faulty, page = run(source), (ROOT / "docs/tutorial.md").read_text()
    (shown,) = re.findall(r"^kernelgate, sm121: .*", page, re.M)
    assert faulty.code == 1
    assert shown.replace("…", str(shop.folder)) in faulty.stdout
    assert run(source.replace("at <= count", "at < count")).code == 0
