// Keyboard shortcuts.

import { go, to } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { ask } from "./overlays.js";

export const SECTIONS = [
  { path: "jobs", title: "Jobs", picture: "jobs", key: "j" },
  { path: "queues", title: "Queues", picture: "queues", key: "q" },
  { path: "clusters", title: "Clusters", picture: "clusters", key: "c" },
  { path: "best-time", title: "Best time", picture: "time", key: "b" },
  { path: "usage", title: "Usage", picture: "usage", key: "u" },
];

const KEYS = {
  "/": ["Search this page", () => document.querySelector("input[type=search]")?.select()],
  j: ["Next row", () => moveAmongRows(1)],
  k: ["Previous row", () => moveAmongRows(-1)],
  n: ["New job", () => go(to("/submit"))],
  "?": ["This list", showKeys],
};

export function showKeys() {
  const rows = [
    ...SECTIONS.map(({ key, title }) => [["g", key], `Go to ${title}`]),
    ...Object.entries(KEYS).map(([key, [meaning]]) => [[key], meaning]),
    [["←", "→"], "Move in a grid or a chart"],
  ];
  const content = h(
    "dl.keys",
    rows.map(([keys, meaning]) => [
      h(
        "dt",
        keys.map((key) => h("kbd", key)),
      ),
      h("dd", meaning),
    ]),
  );
  ask({ title: "Keyboard shortcuts", content });
}

function moveAmongRows(step) {
  const links = [...document.querySelectorAll("tr.leads")].map((row) => row.querySelector("a"));
  links[Math.max(links.indexOf(document.activeElement) + step, 0)]?.focus();
}

/** For a grid that is one stop of the Tab key. Up and down go by what is on the screen. */
export function moveInGrid(event) {
  const cells = [...event.currentTarget.querySelectorAll("[tabindex]")];
  const across = cells.filter((cell) => cell.offsetTop === cells[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
  if (!step) return;
  event.preventDefault();
  cells[cells.indexOf(event.target) + step]?.focus();
}

let previous = "";

document.addEventListener("keydown", (event) => {
  const typing = event.target.closest("input, textarea, select, dialog");
  if (typing && event.key === "Escape" && event.target.type === "search" && !event.target.value)
    event.target.blur();
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const section = previous === "g" && SECTIONS.find(({ key }) => key === event.key);
  previous = event.key;
  if (section) go(to(`/${section.path}`));
  else if (KEYS[event.key]) KEYS[event.key][1]();
  else return;
  event.preventDefault();
});

// All of a row leads where its first link does.
document.addEventListener("click", ({ target }) => {
  if (target.closest("a, button, .pick") || !getSelection().isCollapsed) return;
  target.closest("tr.leads")?.querySelector("a").click();
});
