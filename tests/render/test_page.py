"""report.html, in a real browser."""

from dataclasses import replace

import pytest
from selenium.webdriver import Keys

from kernelgate.render.output import write_report
from kernelgate.report.model import (
    Cell,
    Change,
    Comparison,
    Departure,
    Finding,
    Floor,
    Inventory,
    Kernel,
    Library,
    Op,
    Origin,
    Placement,
    Report,
    Variant,
)
from kernelgate.report.storage import read_report
from workshop import KERNEL, ROOT

pytestmark = pytest.mark.xdist_group("browser")
NAME = "</script><script>document.title='ran'</script><img src=x>\"'&amp;{{ 1 }}"
STORED = read_report(ROOT / "tests/stored/report-1.json")


@pytest.mark.compiles
def test_a_real_fault_from_sentence_to_command_by_keyboard_alone(shop, browser):
    wheel = shop.wheel({"tiny/_C.so": shop.nvcc(KERNEL, ["sm_90"])})
    run = shop.kernelgate("audit", wheel, "--target=90,121", "--glibc=2.39")
    browser.open(run.out)
    assert browser.texts("#sentences li") == [
        "✓ sm90 passes symbols and images, but no kernel ran on a real GPU.",
        "✕ sm121 fails images: nothing in the package runs here. Open images",
    ]
    assert browser.texts(".cell") == []
    browser.press(Keys.TAB, Keys.TAB, Keys.DOWN, Keys.RIGHT)
    assert browser.focus == "images on sm121: FAIL (static)"
    browser.press(Keys.ENTER)
    browser.until(lambda: browser.focus == "images on sm121")
    (shown,) = browser.texts(".cell")
    assert "Fix: Add this GPU to its arch list" in shown
    assert browser.texts(".command pre") == [
        f"kernelgate audit {wheel} --glibc=2.39 --target=sm121"
    ]
    browser.press(Keys.ESCAPE)
    browser.until(lambda: browser.focus == "images on sm121: FAIL (static)")
    assert browser.texts(".cell") == []
    assert browser.texts(".coverage tbody tr") == ["tiny/_C.so 1 native 1 absent"]


def test_a_page_whose_address_names_a_cell_opens_that_cell_and_works(shop, browser):
    shop.write("logs/a.log", "line\n" * 300 + "error: it broke\n" + "line\n" * 50)
    finding = Finding("build-failed", "error", "error: it broke")
    cell = Cell(target="sm 90", check="build", status="fail", log="logs/a.log", findings=(finding,))
    browser.show(shop, replace(STORED, cells=(*STORED.cells, replace(cell, command="make"))))
    browser.all(".grid a[aria-label^='build on sm 90']")[0].click()
    address = browser.driver.current_url
    for arrive in (browser.driver.refresh, lambda: browser.driver.get(address)):
        arrive()
        browser.until(lambda: browser.focus == "build on sm 90")
        assert browser.texts(".cell:target .command button") == ["Copy"]
        assert browser.all(".cell:target .log")[0].get_property("scrollTop") > 0
        browser.press(Keys.ESCAPE)
        browser.until(lambda: browser.texts(".cell") == [])
        browser.driver.get("about:blank")


def test_names_and_logs_stay_text(shop, browser):
    shop.write("logs/a.log", f"1%\r\x1b[31m{NAME}\x1b[0m\n")
    finding = Finding(
        NAME, "error", NAME, NAME, NAME, NAME, NAME, items=(NAME,), reproducer="javascript:1"
    )
    departure = Departure(NAME, NAME, NAME, NAME, 1, 0, 0.1, True)
    variant = Variant(NAME, "fail", NAME, {"kl_limit": 1e-9}, NAME, {NAME: 1}, (departure,))
    shared = {"target": NAME, "summary": NAME, "findings": (finding,), "variants": (variant,)}
    cells = tuple(
        Cell(check=check, status="fail", evidence="host", log="logs/a.log", command=NAME, **shared)
        for check in ("accuracy", "platforms", NAME)
    )
    report = Report(
        origin=Origin(NAME, toolchain=NAME),
        cells=cells,
        comparison=Comparison(NAME, (Change(NAME, "ops", (NAME,)),)),
        inventories=(Inventory(target=NAME, ops=(Op(NAME),), floors=(Floor(NAME, NAME),)),),
        libraries=(
            Library(NAME, (NAME,), kernels=(Kernel(NAME, NAME, {NAME: Placement("ptx", NAME)}),)),
        ),
    )
    browser.show(shop, report)
    browser.all(".grid a")[-1].click()
    browser.all("input")[0].send_keys("<script>")
    assert browser.texts(".log") == browser.texts(".found code") == [NAME]
    assert NAME in browser.texts(".changes li")[0]
    assert browser.driver.title == f"kernelgate: {NAME}"
    assert (len(browser.all("script")), browser.all("img")) == (1, [])
    assert {link.get_attribute("protocol") for link in browser.all("a")} == {"file:"}


def test_a_stored_report_cannot_put_another_file_into_the_page(shop):
    shop.write("secret.txt", "hush")
    shop.write("out/logs/real.log", "x" * 10**6 + "the end")
    (shop.folder / "out/logs/link.log").symlink_to("../../secret.txt")
    logs = "../secret.txt", "logs/link.log", "logs/absent.log", "logs/\0.log", "logs/real.log"
    cells = tuple(Cell(target="sm90", check=log, status="pass", log=log) for log in logs)
    write_report(Report(cells=cells), shop.folder / "out")
    page = (shop.folder / "out/report.html").read_text()
    assert ("hush" in page, "the end" in page, len(page) < 10**5) == (False, True, True)


def test_the_search_finds_one_kernel_among_vllms_number(shop, browser):
    targets = "sm90", "sm121"

    def kernel(n):
        last = Placement("absent") if n % 1000 == 0 else Placement("ptx", "compute_90")
        on = {"sm90": Placement("native", "sm_90", 32, 0), "sm121": last}
        return Kernel(f"_Z4gemmILi{n}EEvPf", "gemm.cu", on)

    library = Library("_C.so", targets, kernels=tuple(map(kernel, range(11_000))))
    cells = tuple(Cell(target=t, check="images", status="pass", evidence="static") for t in targets)
    browser.show(shop, Report(cells=cells, libraries=(library,)))
    assert browser.texts(".coverage td") == ["11,000 native", "10,989 ptx, 11 absent"]
    ptx, absent = (part.size["width"] for part in browser.all(".bar i")[1:])
    assert ptx > 20 * absent > 0
    field, only_gaps = browser.all("input")
    field.send_keys("GEMM")
    browser.all("form button")[0].click()
    assert browser.texts("[role=status]") == ["11,000 of 11,000 kernels match."]
    assert len(browser.all(".found tbody tr")) == 100
    only_gaps.click()
    assert browser.texts("[role=status]") == ["11 of 11,000 kernels match."]
    field.send_keys(" <7000>", Keys.ENTER)
    assert browser.texts(".found tbody tr") == [
        "void gemm<7000>(float*) _C.so, gemm.cu native sm_90, 32 regs, 0 B shared absent"
    ]


def test_the_plot_puts_each_kl_beside_its_noise_and_limit(shop, browser):
    def variant(name, **metrics):
        return Variant(name, "pass", metrics={"noise": 1e-4, "kl_limit": 2e-4} | metrics)

    variants = variant("fine", kl=9e-5), variant("off", kl=1e-2), variant("nan")
    cell = Cell(target="sm90", check="accuracy", status="fail", evidence="gpu", variants=variants)
    browser.show(shop, Report(cells=(cell,)))
    noise, limit = browser.all(".noise")[0].rect, browser.all(".limit")[0].rect
    fine, off, nan = (p.rect["x"] + p.rect["width"] / 2 for p in browser.all(".point"))
    assert fine < noise["x"] + noise["width"] < limit["x"] < off < nan
    assert browser.texts(".plot td:last-child") == [
        "9.0e-05 within 2.0e-04",
        "1.0e-02 over 2.0e-04",
        "NaN or infinity over 2.0e-04",
    ]


# The lowest contrast of any text with what lies behind it, as WCAG counts it.
CONTRAST = """
const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((v) => v / 255)
  .map((v) => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
  .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
const behind = (e) => { const c = getComputedStyle(e).backgroundColor; return c.startsWith("rgba") ? behind(e.parentElement) : c; };
const ratios = [...document.querySelectorAll("main :not(button, input)")].filter((e) => e.textContent.trim())
  .map((e) => light(getComputedStyle(e).color) / light(behind(e)));
return [Math.min(...ratios.map((r) => Math.max(r, 1 / r))), light(behind(document.body))];
"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_status_is_readable_and_a_real_gpu_stands_out(shop, browser, scheme):
    real = STORED.cell("sm90", "accuracy")
    statuses = "pass", "fail", "error", "blocked", "skipped"
    others = [
        replace(real, target=status + evidence, status=status, evidence=evidence, variants=())
        for status in statuses
        for evidence in ("virtual", "gpu")
    ]
    browser.show(shop, replace(STORED, cells=(*STORED.cells, *others)), scheme)
    lowest, background = browser.driver.execute_script(CONTRAST)
    assert (lowest >= 4.5, background > 0.5) == (True, scheme == "light")
    assert len(set(browser.texts(".grid .mark"))) == len(statuses)
    on_gpu, virtual = browser.all(".grid .real.pass")[0], browser.all(".grid .pass:not(.real)")[0]
    assert ["real GPU" in each.text for each in (on_gpu, virtual)] == [True, False]
    assert len({each.value_of_css_property("background-color") for each in (on_gpu, virtual)}) == 2
    assert browser.texts("#sentences li")[0].endswith("and accuracy ran on a real GPU.")
