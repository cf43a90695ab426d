"""`audit` finds no error in wheels that work, and its minimum versions are auditwheel's."""

import json
import zipfile
from importlib import resources

import pytest
from auditwheel.elfutils import elf_find_versioned_symbols
from elftools.elf.elffile import ELFFile
from healthy import WHEELS

from workshop import ROOT

pytestmark = pytest.mark.real
POLICIES = json.loads(
    resources.files("auditwheel.policy").joinpath("manylinux-policy.json").read_text()
)


def audit(shop, wheel, *options):
    """Audits as a maintainer would, with the torch that the wheel is for or with none."""
    python, _ = shop.environment_without("torch")
    env = {"PYTHONPATH": ROOT / "harness"}
    return shop.kernelgate("audit", wheel, *options, program=[python, "-m", "kernelgate"], env=env)


def number(version):
    return tuple(map(int, version.split(".")))


def needed_versions(shop, wheel, libraries):
    """Returns the versions of each kind, such as GLIBC, as auditwheel reads them."""
    found = {}
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if name.rpartition("/platlib/")[2].rpartition("/purelib/")[2] in libraries:
                with open(archive.extract(name, shop.folder / "files"), "rb") as file:
                    for _, each in elf_find_versioned_symbols(ELFFile(file)):
                        kind, _, version = each.partition("_")
                        if version[:1].isdigit():
                            found.setdefault(kind, set()).add(version)
    return found


def oldest_policy(machine, needs):
    def allows(policy):
        allowed = policy["symbol_versions"].get(machine, {})
        return all(set(allowed.get(kind, ())) >= versions for kind, versions in needs.items())

    return next(each["name"] for each in POLICIES[1:] if allows(each))


@pytest.mark.parametrize("wheel", WHEELS, ids=" ".join)
def test_no_error_and_auditwheels_minimum_versions(shop, downloads, wheel):
    file, machine = downloads.wheel(*wheel), wheel[2]
    run = audit(shop, file, "--target=sm90")
    assert run.code == 0, run.stdout
    assert "sibling-symbol" not in [f.code for f in run.findings("sm90", "symbols")]

    notes = run.findings("sm90", "symbols", "note")
    passed_over = {item for f in notes if f.code == "alternative-backend" for item in f.items}
    libraries = {each.path for each in run.report.libraries} - passed_over
    theirs = needed_versions(shop, file, {name for name in libraries if "/sm100/" not in name})
    ours = {floor.name: floor.needs for floor in run.report.inventories[0].floors}
    assert ours["glibc"] == max(theirs["GLIBC"], key=number)
    # auditwheel has no one number for libstdc++, but it says which manylinux has a set of versions.
    cxx = {kind: theirs[kind] for kind in ("GLIBCXX", "CXXABI") if kind in theirs}
    assert ("libstdc++" in ours) == bool(cxx)
    if cxx:
        assert number(ours["libstdc++"]) >= max(map(number, cxx.get("GLIBCXX", ["0"])))
        assert oldest_policy(machine, {"GLIBCXX": {ours["libstdc++"]}}) == oldest_policy(
            machine, cxx
        )


def test_fbgemms_report_is_small_and_serves_as_a_baseline(shop, downloads):
    wheel = downloads.wheel("fbgemm-gpu", "1.7.0")
    first = audit(shop, wheel)
    assert (first.out / "report.json").stat().st_size < 20e6
    assert audit(shop, wheel, "--baseline", first.out).report.comparison.changes == ()


def test_the_driver_line_of_vllm_agrees_with_its_verdict(shop, downloads):
    run = audit(shop, downloads.wheel("vllm", "0.18.0"), "--driver=570", "--target=sm121")
    assert (run.code, "driver 575" in run.stdout, "driver 525" in run.stdout) == (1, True, False)


def test_a_requirement_that_is_imported_through_a_pth_file(shop):
    files = {"tiny/_C.so": shop.cxx(""), "tiny/__init__.py": "import cutlass"}
    shop.check_wheel(files, "import", requires=["nvidia-cutlass-dsl==4.2.1"]).assert_clean()
