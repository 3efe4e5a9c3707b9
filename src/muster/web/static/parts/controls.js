// Controls whose state is in the address.

import { go, here, query } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { NOUNS } from "../lib/format.js";
import { live } from "../lib/live.js";
import { icon } from "./icons.js";

const choose = (name, value) => here({ [name]: value, cursor: null });

/** The value of a field of the query if it is one of `options`, and else the usual one. */
export const chosen = (name, options, usual = Object.keys(options)[0]) =>
  Object.hasOwn(options, query()[name]) ? query()[name] : usual;

export function choice(label, name, options, current = chosen(name, options)) {
  const links = Object.entries(options).map(([value, text]) =>
    h("a", { href: choose(name, value), "aria-current": value === current }, text),
  );
  return h("nav.choice", { "aria-label": label }, links);
}

/** `options` are pairs of a value and its text. */
export function menu(label, name, options, value = query()[name] ?? "") {
  const all = options.some(([known]) => known === value) ? options : [...options, [value, value]];
  const onchange = (event) => go(choose(name, event.target.value));
  return h(
    "select",
    { "aria-label": label, value, onchange },
    all.map(([value, text]) => h("option", { value }, text)),
  );
}

export function queueMenu() {
  const queues = live("/queues", 30).data ?? [];
  return menu("Queue", "queue", [
    ["", "All queues"],
    ...queues.slice(0, 1000).map(({ name }) => [name, name]),
  ]);
}

export function search(label, name, onenter) {
  const onkeydown = ({ key }) => {
    if (key === "Enter") onenter?.();
  };
  const oninput = (event) => go(choose(name, event.target.value), { replace: true });
  const input = { type: "search", placeholder: label, "aria-label": label, spellcheck: "false" };
  return h(
    "label.search",
    icon("search"),
    h("input", { ...input, value: query()[name] ?? "", oninput, onkeydown }),
  );
}

/** The resources of which there is any, GPUs first. */
export function resourceOptions(has) {
  const present = Object.entries(NOUNS).filter(([resource]) => has(resource));
  return Object.fromEntries(present.length ? present : [["cpu", NOUNS.cpu]]);
}

export const toolbar = (...controls) => h("div.toolbar", controls);
