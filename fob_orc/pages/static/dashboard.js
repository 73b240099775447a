// What the server cannot know: the reader's time zone, where the browser put each box, and when not to refresh.
"use strict";

const SVG = "http://www.w3.org/2000/svg";
const local = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

// A path from one box to another, in coordinates along the graph and across it, so that it can also run downwards.
function wire(from, to, boxes, downwards) {
  const at = (along, across) => (downwards ? `${across},${along}` : `${along},${across}`);
  const end = to.start - 5;
  const head = `M${at(end - 4, to.middle - 4)} L${at(end + 1, to.middle)} L${at(end - 4, to.middle + 4)}`;
  const between = boxes.filter((box) => box.start >= Math.min(from.end, to.start) && box.end <= Math.max(from.end, to.start));
  if (!between.length) {
    const half = (from.end + end) / 2 - 2;
    return `M${at(from.end, from.middle)} C${at(half, from.middle)} ${at(half, to.middle)} ${at(end - 5, to.middle)} L${at(end, to.middle)} ${head}`;
  }
  const lane = Math.max(...between.map((box) => box.far)) + 11;
  const [out, back] = [from.end + 11, to.start - 18];
  const corners = [[from.end, from.middle], [out, from.middle], [out, lane], [back, lane], [back, to.middle], [end, to.middle]];
  return `M${corners.map((corner) => at(...corner)).join(" L")} ${head}`;
}

function draw(graph) {
  graph.querySelector(":scope > svg")?.remove();
  const frame = graph.getBoundingClientRect();
  const downwards = getComputedStyle(graph).flexDirection === "column";
  const boxes = new Map();
  for (const node of graph.querySelectorAll("[data-node]")) {
    const { left, top, width, height } = node.getBoundingClientRect();
    const [x, y] = [left - frame.left, top - frame.top];
    const [start, length, side, breadth] = downwards ? [y, height, x, width] : [x, width, y, height];
    boxes.set(node.dataset.node, { node, start, end: start + length, middle: side + breadth / 2, far: side + breadth });
  }
  const svg = graph.appendChild(document.createElementNS(SVG, "svg"));
  for (const to of boxes.values()) {
    for (const name of JSON.parse(to.node.dataset.after).filter((name) => boxes.has(name))) {
      const path = svg.appendChild(document.createElementNS(SVG, "path"));
      path.setAttribute("d", wire(boxes.get(name), to, [...boxes.values()], downwards));
      path.classList.toggle("moving", to.node.classList.contains("running"));
    }
  }
}

function finish() {
  for (const time of document.querySelectorAll("time")) {
    time[time.classList.contains("clock") ? "textContent" : "title"] = local.format(new Date(time.dateTime));
  }
  document.querySelectorAll(".graph").forEach(draw);
}

let pressed = false;
let shown = "";
let scrolled = [];
let focused = "";
const purpose = (control) => control.href ?? control.getAttribute("popovertarget") ?? control.getAttribute("aria-label") ?? control.form?.action;
const isLive = (event) => event.detail.elt.id === "live";
const inUse = () => pressed || document.querySelector(":popover-open") || !getSelection().isCollapsed;

addEventListener("pointerdown", () => (pressed = true));
for (const name of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(name, () => (pressed = false));
addEventListener("resize", finish);
addEventListener("htmx:beforeRequest", (event) => isLive(event) && (document.hidden || inUse()) && event.preventDefault());
addEventListener("htmx:afterRequest", (event) => {
  document.getElementById("offline").hidden = event.detail.xhr.status > 0 && event.detail.xhr.status < 500;
});
addEventListener("htmx:beforeSwap", (event) => {
  if (!isLive(event) || !event.detail.shouldSwap) return;
  const html = event.detail.serverResponse;
  const version = (page) => page.querySelector("[data-version]")?.dataset.version;
  if (inUse() || html === shown) return event.preventDefault();
  if (version(document) && version(document) !== version(new DOMParser().parseFromString(html, "text/html"))) {
    event.preventDefault();
    return location.reload();
  }
  shown = html;
  focused = document.activeElement.matches(":is(#live, #tabs) *") && purpose(document.activeElement);
  scrolled = [...document.querySelectorAll("#live .drawing")].map((drawing) => drawing.scrollLeft);
});
addEventListener("htmx:afterSwap", () => {
  document.querySelectorAll("#live .drawing").forEach((drawing, index) => (drawing.scrollLeft = scrolled[index] ?? 0));
  const controls = [...document.querySelectorAll(":is(#live, #tabs) :is(a, button)")];
  if (focused) controls.find((control) => purpose(control) === focused)?.focus({ preventScroll: true });
  focused = "";
  finish();
});
finish();
