import re

from kernelgate.checks import CHECKS
from kernelgate.codes import CODES, RUN_CODES
from kernelgate.matrix import load_matrix
from workshop import ROOT

ALL_CODES = {*RUN_CODES, *(code for codes in CODES.values() for code in codes)}


def test_every_code_is_documented_and_given_by_the_source():
    rows = re.findall(r"^\| [\w, ]+ \| (`.*?) \|", (ROOT / "docs/findings.md").read_text(), re.M)
    assert {code for row in rows for code in re.findall(r"`(.+?)`", row)} == ALL_CODES
    files = [file for file in (ROOT / "harness").rglob("*.py") if file.name != "codes.py"]
    source = "".join(file.read_text() for file in files)
    assert {code for code in ALL_CODES if f'"{code}"' not in source} == set()
    assert set(re.findall(r'(?:Finding|unchecked|_finding)\(\s*"([\w-]+)"', source)) <= ALL_CODES
    assert list(CODES) == list(CHECKS)


def test_the_example_scenarios_and_platforms_load(shop):
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/scenarios.md").read_text(), re.S)
    matrix = load_matrix(shop.write("m.toml", "".join(examples)))
    assert ([len(each.settings) for each in matrix.scenarios], len(matrix.platforms.values)) == (
        [4, 1],
        2,
    )


def test_the_example_matrix_loads(shop):
    (example,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/matrix.md").read_text(), re.S)
    assert load_matrix(shop.write("m.toml", example)).allow[0].subject == "*flash_fwd*"
