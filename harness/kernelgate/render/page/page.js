"use strict";

const PAGE_SIZE = 50;
const CANNOT_RUN = new Set(["hollow", "absent", "unknown", "unbuilt"]);

// Names reach the page as text nodes, and never as markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// A cell opens by its link alone. This adds the focus, Escape, and the arrow keys.
function enableGrid() {
  const links = [...document.querySelectorAll(".grid a")];
  let opener = null;
  function follow() {
    const last = opener;
    opener = links.find((link) => link.getAttribute("href") === location.hash) ?? null;
    for (const link of links) link.setAttribute("aria-expanded", link === opener);
    (opener ? document.querySelector(".cell:target") : last)?.focus({ preventScroll: true });
  }
  follow();
  addEventListener("hashchange", follow);
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && opener) location.hash = "grid";
    const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    const cell = event.target.closest?.(".grid td");
    if (!step || !cell || event.altKey || event.metaKey) return;
    const row = cell.closest("table").rows[cell.parentElement.rowIndex + step[0]];
    row?.cells[cell.cellIndex + step[1]]?.querySelector("a")?.focus();
    event.preventDefault();
  });
}

function enableCopy(button) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const line = button.previousElementSibling;
    getSelection().selectAllChildren(line);
    try {
      await navigator.clipboard.writeText(line.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
  });
}

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

async function enableSearch(form) {
  const { places, kernels } = await unpack(form.dataset.kernels);
  const [field, onlyGaps] = form.querySelectorAll("input");
  const [status, body, more] = ["[role=status]", "tbody", "button"].map((s) => form.querySelector(s));
  let haystacks, found = [];

  function row([name, library, source, ...on]) {
    const where = element("div", "quiet", [library, source].filter(Boolean).join(", "));
    const whole = element("code", "", name);
    const start = element("summary", "", element("code", "", `${name.slice(0, 120)}…`));
    const head = element("th", "", name.length > 160 ? element("details", "", start, whole) : whole, where);
    head.scope = "row";
    const cells = on.map((at) => element("td", "", element("i", places[at][0]), places[at][1]));
    return element("tr", "", head, ...cells);
  }

  function showMore() {
    body.append(...found.slice(body.rows.length, body.rows.length + PAGE_SIZE).map(row));
    more.hidden = body.rows.length >= found.length;
  }

  function search() {
    const words = field.value.toLowerCase().split(/\s+/).filter(Boolean);
    const asked = words.length > 0 || onlyGaps.checked;
    if (asked) haystacks ??= kernels.map((kernel) => kernel.slice(0, 3).join("\n").toLowerCase().replaceAll(" ", ""));
    const hasGap = (kernel) => kernel.slice(3).some((at) => CANNOT_RUN.has(places[at][0]));
    const fits = (kernel, at) => words.every((word) => haystacks[at].includes(word)) && (!onlyGaps.checked || hasGap(kernel));
    found = asked ? kernels.filter(fits) : [];
    const [some, all] = [found, kernels].map((list) => list.length.toLocaleString("en"));
    status.textContent = asked ? `${some} of ${all} kernels match.` : `${all} kernels to search.`;
    body.closest(".scroll").hidden = found.length === 0;
    body.replaceChildren();
    showMore();
  }

  form.addEventListener("input", search);
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", showMore);
  search();
  form.hidden = false;
}

enableGrid();
for (const part of document.querySelectorAll(".bar i")) part.style.flexGrow = part.dataset.count;
document.querySelectorAll(".command button").forEach(enableCopy);
document.querySelectorAll("form[data-kernels]").forEach(enableSearch);
