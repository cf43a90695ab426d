"use strict";

const PAGE_SIZE = 50;
const LONGEST_NAME = 160, NAME_START = 90;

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
  // The link outside any cell that was last followed, and the grid's link to the open cell.
  let clicked = null, opener = null;
  function follow() {
    const last = opener;
    opener = links.find((link) => link.getAttribute("href") === location.hash) ?? null;
    for (const link of links) link.setAttribute("aria-expanded", link === opener);
    if (opener) {
      const cell = document.getElementById(location.hash.slice(1));
      cell.focus({ preventScroll: true });
      const error = cell.querySelector(".log mark");
      if (error) error.parentElement.scrollTop = error.offsetTop - error.parentElement.clientHeight / 3;
    } else if (last) {
      (clicked ?? last).focus();
      clicked = null;
    }
  }
  // The browser opens the cell that the address names only once the page has loaded.
  addEventListener("load", follow);
  addEventListener("hashchange", follow);
  addEventListener("click", (event) => {
    clicked = event.target.closest("#sentences a, .grid a") ?? clicked;
  });
  addEventListener("keydown", (event) => {
    // In the search, Escape empties the field.
    if (event.key === "Escape" && opener && !event.target.closest?.("form")) location.hash = "grid";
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

// A long name shrinks to its start, and the arguments at which it parts from the others.
function tellApart(names) {
  const parts = names.map((name) => name.split(/(?<=[,<(])/));
  return parts.map((own) => {
    const forks = new Set(parts.map((other) => own.findIndex((part, at) => part !== other[at])));
    let start = 0;
    const kept = own.map((part, at) => {
      const shown = start < NAME_START || forks.has(at) || (forks.has(at + 1) && part.endsWith("<"));
      start += part.length;
      return shown ? part : "…";
    });
    return kept.join("").replace(/…+/g, " … ");
  });
}

async function enableSearch(form) {
  const { targets, places, kernels } = await unpack(form.dataset.kernels);
  const [field, onlyGaps] = form.querySelectorAll("input");
  const [status, body, more] = ["[role=status]", "tbody", "button"].map((s) => form.querySelector(s));
  let haystacks, mangled, found = [];

  function row([name, library, source, ...on]) {
    const where = element("div", "quiet", [library, source].filter(Boolean).join(", "));
    const whole = element("code", "", name);
    const folded = () => element("details", "", element("summary", "", element("code", "")), whole);
    const head = element("th", "", name.length > LONGEST_NAME ? folded() : whole, where);
    head.scope = "row";
    head.tabIndex = -1;
    const cells = on.map((at) => element("td", "", element("i", places[at][0]), places[at][1]));
    cells.forEach((cell, at) => (cell.dataset.target = targets[at]));
    return element("tr", "", head, ...cells);
  }

  function showMore() {
    const rows = found.slice(body.rows.length, body.rows.length + PAGE_SIZE).map(row);
    body.append(...rows);
    tellApart(found.slice(0, body.rows.length).map(([name]) => name)).forEach((name, at) => {
      body.rows[at].querySelector("summary code")?.replaceChildren(name);
    });
    more.hidden = body.rows.length >= found.length;
    return rows[0];
  }

  // Mangled names double the data, so they are unpacked only once a search has found nothing.
  let unpacking;
  async function searchMangledToo() {
    status.textContent = "Searching the mangled names…";
    unpacking ??= unpack(form.dataset.mangled).then((names) => names.map((name) => name.toLowerCase()));
    mangled = await unpacking;
    search();
  }

  function search() {
    const words = field.value.toLowerCase().split(/\s+/).filter(Boolean);
    const asked = words.length > 0 || onlyGaps.checked;
    if (asked) haystacks ??= kernels.map((kernel) => kernel.slice(0, 3).join("\n").toLowerCase().replaceAll(" ", ""));
    const hasGap = (kernel) => kernel.slice(3).some((at) => !places[at][2]);
    const fits = (kernel, at) => words.every((word) => haystacks[at].includes(word) || mangled?.[at].includes(word)) && (!onlyGaps.checked || hasGap(kernel));
    found = asked ? kernels.filter(fits) : [];
    if (!found.length && words.length && !mangled) return searchMangledToo();
    const [some, all] = [found, kernels].map((list) => list.length.toLocaleString("en"));
    status.textContent = asked ? `${some} of ${all} kernels match.` : `${all} kernels to search.`;
    body.closest(".scroll").hidden = found.length === 0;
    body.replaceChildren();
    showMore();
  }

  form.addEventListener("input", search);
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", () => showMore().cells[0].focus());
  search();
  form.hidden = false;
}

enableGrid();
for (const part of document.querySelectorAll(".bar i")) part.style.flexGrow = part.dataset.count;
document.querySelectorAll(".command button").forEach(enableCopy);
document.querySelectorAll("form[data-kernels]").forEach(enableSearch);
