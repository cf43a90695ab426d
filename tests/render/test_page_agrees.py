"""The page says what the gate says, on any screen."""

from dataclasses import replace

import pytest
from selenium.webdriver import Keys

from kernelgate.render.kernels import tell_apart
from kernelgate.render.output import prepare_output, write_report
from kernelgate.report.codes import unchecked
from kernelgate.report.model import Cell, Finding, Kernel, Library, Placement, Report, Variant
from workshop import KERNEL

pytestmark = pytest.mark.xdist_group("browser")
TARGETS = ("sm75", "sm80", "sm86", "sm89", "sm90", "sm100", "sm120", "sm121")
FILLER = ", ".join(["cute::Layout<cute::Stride<long, long>>"] * 8)
LONG_NAMES = [
    f"void flash::Attention<{FILLER}, cute::C<{size}>, {FILLER}, {causal}>(Params)"
    for size in (64, 128)
    for causal in ("true", "false")
]


def cell(check, status="pass", *findings, target="sm90", **more):
    evidence = "static" if status in ("pass", "fail") else None
    return Cell(
        target=target,
        check=check,
        status=status,
        findings=findings,
        **{"evidence": evidence} | more,
    )


def with_kernels(names, targets=("sm90",)):
    on = dict.fromkeys(targets, Placement("native", "sm_90a", 168, 0))
    library = Library("_C.so", targets, kernels=tuple(Kernel(name, "k.cu", on) for name in names))
    warning = Finding("no-image", "warning", "Some.")
    cells = tuple(cell("images", "pass", warning, target=t, evidence="gpu") for t in targets)
    return Report(cells=cells, libraries=(library,))


@pytest.mark.compiles
@pytest.mark.parametrize(("branch", "found"), [(535, 1), (999, 0)])
def test_ptx_that_the_driver_cannot_compile_cannot_run(shop, browser, branch, found):
    library = shop.nvcc(f"namespace ops {{ {KERNEL} }}", ["sm_90", "compute_90"])
    browser.open(shop.kernelgate("audit", library, "--target=90,121", f"--driver={branch}").out)
    assert browser.texts(".coverage td") == ["1 native", "1 too new" if found else "1 ptx"]
    field, only_gaps = browser.all("input")
    field.send_keys("_ZN3ops")
    browser.until(lambda: browser.texts("[role=status]") == ["1 of 1 kernels match."])
    assert ("cannot run: needs driver 5" in browser.texts(".found td")[1]) == bool(found)
    only_gaps.click()
    assert browser.texts("[role=status]") == [f"{found} of 1 kernels match."]


def test_one_verdict_with_skipped_checks_apart_and_like_findings_together(shop, browser):
    same = [
        Finding("missing-library", "warning", "It needs libz.", library=f"{n}.so") for n in range(7)
    ]
    other = Finding("glibc-too-new", "warning", "It needs glibc 2.34.", library="0.so")
    cells = [cell("symbols", "pass", *same, other), *(cell(name) for name in "abcde")]
    browser.show(shop, Report(cells=(*cells, *(cell(name, "skipped") for name in "fgh"))))
    assert browser.texts("#verdict") == ["Nothing failed: 6 of 9 cells passed, 3 skipped."]
    assert "sm90 passes 6 checks with 8 warnings (3 skipped)" in browser.texts("#sentences li")[0]
    assert browser.texts(".grid thead th")[1] == "sm90 H100, H200"
    browser.all(".grid a")[0].click()
    assert browser.texts(".finding h4") == [
        "warning missing-library in 0.so and 6 more",
        "warning glibc-too-new in 0.so",
    ]


def test_long_names_are_shown_by_where_they_differ(shop, browser):
    browser.show(shop, with_kernels(LONG_NAMES))
    browser.all("input")[0].send_keys("Attention")
    shown = browser.texts(".found summary")
    assert (len(set(shown)), max(map(len, shown)) < 160) == (4, True)
    assert shown[2].endswith("… cute::C<128>, … true>( …")
    assert shown == [" ".join(name.split()) for name in tell_apart(LONG_NAMES)]


# Whatever sticks out of its cell, and whatever of a found kernel lies off the screen.
MISPLACED = """
const out = (inner, outer) => inner.getBoundingClientRect().right > outer + 1;
const cells = [...document.querySelectorAll(".grid td *, .grid th *")]
  .filter((e) => out(e, e.closest("td, th").getBoundingClientRect().right) || e.scrollWidth > e.clientWidth + 1);
const kernels = [...document.querySelectorAll(":is(.found, .coverage) tbody :is(th, td)")].filter((e) => out(e, innerWidth));
return [[...cells, ...kernels].map((e) => e.textContent), document.documentElement.scrollWidth <= innerWidth];
"""


@pytest.mark.parametrize("width", [390, 768, 1200])
def test_eight_targets_fit_any_screen(shop, browser, width):
    browser.show(shop, with_kernels(LONG_NAMES, TARGETS), width=width)
    browser.all("input")[0].send_keys("Attention")
    assert browser.driver.execute_script(MISPLACED) == [[], True]
    row = browser.all(".found tbody tr")[0]
    assert row.size["height"] < 500
    assert tuple(td.get_attribute("data-target") for td in browser.all(".found td")[:8]) == TARGETS


def failed_build(shop):
    noise = "a line of the build\n" * 5000
    shop.write(
        "logs/build.log", f"ValueError: caught\n{noise}k.cu(3): error: no such tile\n{noise}"
    )
    finding = Finding("compile-error", "error", "k.cu:3: no such tile")
    late = unchecked("timeout", "It took too long.")
    build = cell("build", "fail", finding, log="logs/build.log")
    return Report(
        cells=(build, cell("import", "blocked"), cell("build", "error", late, target="sm121"))
    )


def test_a_blocked_cell_leads_to_the_error_in_the_log(shop, browser):
    browser.show(shop, failed_build(shop))
    assert browser.texts(".grid a.error") == ["? could not check"]
    browser.all(".grid a.blocked")[0].click()
    browser.all(".blocker")[0].click()
    browser.until(lambda: browser.focus == "build on sm90")
    (mark,), (log,) = browser.all(".log mark"), browser.all(".log")
    assert mark.text == "k.cu(3): error: no such tile"
    assert log.rect["y"] < mark.rect["y"] < log.rect["y"] + log.rect["height"]


def test_the_focus_stays_where_the_reader_is(shop, browser):
    report = with_kernels([f"kernel{n}" for n in range(60)])
    browser.show(shop, replace(report, cells=failed_build(shop).cells))
    link = browser.all("#sentences a")[0]
    link.send_keys(Keys.ENTER)
    browser.until(lambda: browser.focus == "build on sm90")
    browser.press(Keys.ESCAPE)
    browser.until(lambda: browser.driver.switch_to.active_element == link)

    link.send_keys(Keys.ENTER)
    browser.until(lambda: browser.focus == "build on sm90")
    field = browser.all("input")[0]
    field.send_keys("x", Keys.ESCAPE, "kernel")
    browser.all("form button")[0].send_keys(Keys.ENTER)
    assert browser.driver.switch_to.active_element.text.startswith("kernel50\n")
    assert browser.texts(".cell") != []


def test_each_environment_has_its_grid_and_its_platforms(shop, browser):
    variants = (
        Variant("cuda: fp8", "pass", "works"),
        Variant("npu: fp8", "fail", "claims it, and raises"),
    )
    cells = [
        cell("platforms", "fail", variants=variants, environment=name) for name in ("old", "new")
    ]
    browser.show(shop, Report(cells=tuple(cells)))
    assert browser.texts("#verdict") == ["Failed on sm90 in old, sm90 in new."]
    assert browser.texts(".grid thead th:first-child") == ["old", "new"]
    assert browser.texts("td.fail") == ["FAIL: claims it, and raises"] * 2
    browser.all(".grid a")[1].click()
    assert browser.texts(".cell h2") == ["✕platforms on sm90 in new: FAIL (static)"]


def test_a_cell_opens_with_no_javascript(shop, browser):
    report = replace(with_kernels(["k"]), cells=failed_build(shop).cells)
    write_report(report, prepare_output(shop.folder))
    browser.open(shop.folder, scripts=False)
    browser.all(".grid a")[0].click()
    assert "no such tile" in browser.texts(".cell .finding")[0]
    assert (
        browser.texts("form"),
        "kernelgate report --kernel" in browser.texts(".kernels")[0],
    ) == ([], True)
