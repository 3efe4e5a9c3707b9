// The pieces that pages are built of.

import { h } from "../lib/dom.js";
import { fullTime, relative, seconds, sentence } from "../lib/format.js";
import { icon } from "./icons.js";

const TONES = {
  running: ["running", "starting", "stopping", "connecting"],
  waiting: ["queued", "preempted", "deferred", "draining", "cordoned", "drained", "set_aside"],
  paused: ["suspended", "closed"],
  good: ["succeeded", "ready", "healthy", "open"],
  over: ["cancelled", "stopped", "resized", "replaced", "skipped", "not_run", "stopped_early"],
};

export const toneOf = (state) =>
  Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "bad";
export const stateName = (state) => sentence(state.replaceAll("_", " "));
export const badge = (state) =>
  h(`span.badge.tone-${toneOf(state)}`, icon(toneOf(state)), stateName(state));

export function heading(title, { above, beside, actions } = {}) {
  document.title = `${title} · Muster`;
  return h(
    "header.heading",
    h(
      "div",
      above && h("nav.crumbs", { "aria-label": "Breadcrumbs" }, above),
      h("div.title", h("h1", title), beside),
    ),
    h("div.actions", actions),
  );
}

export const card = (title, extra, ...content) =>
  h("section.card", h("header", h("h2", title), extra), content);

export const empty = (title, ...help) => h("div.empty", h("h3", title), h("p", help));

export const callout = (tone, title, ...content) =>
  h(`section.callout.tone-${tone}`, icon(tone), h("div", h("h2", title), content));

/** What `view` makes of a feed's data, or else why there is none. */
export function loaded(feed, view) {
  if (feed.data) return view(feed.data);
  if (!feed.error) return h("div.placeholder", { "aria-label": "Loading", role: "img" });
  const titles = { 403: "You may not see this", 404: "Not found" };
  const again = feed.error.passes ? " Trying again." : "";
  return empty(
    titles[feed.error.status] ?? "This could not be loaded",
    `${sentence(feed.error.message)}.${again}`,
  );
}

/** Each item is a label, a figure and perhaps a remark. */
export const figures = (...items) =>
  h(
    "dl.figures",
    items
      .filter(Boolean)
      .map(([label, value, remark]) =>
        h("div", h("dt", label), h("dd", value), remark && h("dd.remark", remark)),
      ),
  );

export const facts = (...items) =>
  h(
    "dl.facts",
    items
      .filter((item) => item?.[1])
      .map(([label, value]) => h("div", h("dt", label), h("dd", value))),
  );

/** A column is a title, a function of a row and its classes: `number`, or `wide` for wide screens only. */
export function table(columns, rows, attributesOf = () => ({})) {
  const shown = columns.filter(Boolean);
  const head = shown.map(([title, , classes]) => h("th", { class: classes, scope: "col" }, title));
  const cells = (row) => shown.map(([, cell, classes]) => h("td", { class: classes }, [cell(row)]));
  const body = rows.map((row) => h("tr", attributesOf(row), cells(row)));
  return h("div.scroller", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

export const when = (time) =>
  h("time", { datetime: time, title: fullTime(seconds(time)) }, relative(seconds(time)));

/** Parts of a whole, each a class and an amount. */
export const meter = (whole, ...parts) =>
  h(
    "span.meter",
    parts.map(([kind, part]) =>
      h("span", { class: kind, style: { width: `${(100 * part) / (whole || 1)}%` } }),
    ),
  );

export const legend = (...items) =>
  h(
    "ul.legend",
    items
      .filter(Boolean)
      .map(([kind, ...label]) => h("li", h("span.swatch", { class: kind }), label)),
  );
