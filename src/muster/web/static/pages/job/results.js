// @ts-check
// What a job has printed of its metrics, and how a sweep's members compare.

import { here, query, toJob } from "../../lib/address.js";
import { path, withQuery } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { money, number } from "../../lib/format.js";
import { dispensable, live } from "../../lib/live.js";
import { menu } from "../../parts/controls.js";
import { curveChart, figure } from "../../parts/curves.js";
import { badge, card, legend, table } from "../../parts/layout.js";

/**
 * @typedef {{id: string, started_at: string | null, finished_at: string | null,
 *   members: {total: number} | null}} Job
 * @typedef {{id: string, name: string, state: string, stopped_early: boolean, cpu_hours: number,
 *   gpu_hours: number, cost: number | null, values: Record<string, string>,
 *   metrics: Record<string, number | null>}} Result
 * @typedef {{curves: (import("../../parts/curves.js").Curve & {job: string, metric: string})[],
 *   is_partial: boolean}} CurveSet
 */

const MOST_MEMBERS = 10_000;
const MOST_ROWS = 200;
const MOST_COLUMNS = 8;
const COLOURED = 5;
const COUNTER = /^(global_)?step$|^iter(ation)?$|^epoch$/;
const HIGH_IS_GOOD = /(^|[^a-z])(acc|accuracy|f1|auc|precision|recall|reward|bleu|iou|score)\b/;

/** @type {(job: Job, route: string, fields?: object) => any} */
const read = (job, route, fields = {}) => {
  const address = withQuery(path`/jobs/${job.id}/${route}`, fields);
  return dispensable(live(address, job.finished_at ? 60 : 5, `${route} ${job.id}`)).data;
};

/** @type {(set: CurveSet | null) => unknown} */
const leftOut = (set) =>
  set?.is_partial &&
  h("p.padded.muted", "Members after the first 100, or the ends of long logs, are left out.");

/** @type {(names: string[], preferred?: string | null) => string} */
const chosenMetric = (names, preferred) =>
  [query().metric, preferred, ...names.filter((name) => name.includes("loss")), ...names].find(
    (name) => name && names.includes(name),
  ) ?? "";

/** @type {(names: string[], metric: string) => unknown} */
const metricMenu = (names, metric) =>
  menu(
    "Metric",
    "metric",
    names.map((name) => [name, name]),
    metric,
  );

/** @param {Job} job */
export function metrics(job) {
  /** @type {CurveSet | null} */
  const found = job.started_at && read(job, "curves");
  const names = found?.curves.map((curve) => curve.metric) ?? [];
  const metric = chosenMetric(names);
  const curve = found?.curves.find((each) => each.metric === metric);
  if (!curve) return null;
  const last = `Last: ${figure(curve.values.at(-1))}`;
  return card(
    "Metrics",
    h("div.toolbar", h("span.muted", last), metricMenu(names, metric)),
    curveChart(metric, [{ ...curve, kind: "series-0", tip: last }]),
    leftOut(found),
  );
}

/** @param {Job} sweep */
export function results(sweep) {
  /** @type {{members: Result[], by: string | null, currency: string | null} | null} */
  const found =
    sweep.started_at && (sweep.members?.total ?? 0) <= MOST_MEMBERS ? read(sweep, "results") : null;
  const all = [...new Set(found?.members.flatMap((member) => Object.keys(member.metrics)))];
  const names = all.filter((name) => !COUNTER.test(name));
  if (!found || !names.length) return null;

  const metric = chosenMetric(names, found.by);
  const usual = `${HIGH_IS_GOOD.test(metric) ? "-" : ""}metrics.${metric}`;
  const { order = metric === found.by ? "" : usual } = query();
  const rows = order ? sorted(found.members, order) : found.members;
  const kinds = new Map(rows.slice(0, COLOURED).map((row, rank) => [row.id, `series-${rank}`]));
  /** @type {CurveSet | null} */
  const curves = read(sweep, "curves", { metric });
  const lines = rows.toReversed().flatMap((row) => {
    const curve = curves?.curves.find((each) => each.job === row.id && each.metric === metric);
    const values = Object.entries(row.values).map((pair) => pair.join("="));
    const tip = [row.name, ...values].join("\n");
    return curve ? [{ ...curve, kind: kinds.get(row.id) ?? "series-5 faded", tip }] : [];
  });
  const key = legend(...rows.slice(0, COLOURED).map((r) => [`${kinds.get(r.id)} line`, r.name]));
  const shown = [...new Set([metric, ...names])].slice(0, MOST_COLUMNS);
  return card(
    "Results",
    h("div.toolbar", key, metricMenu(names, metric)),
    curves && curveChart(metric, lines),
    leftOut(curves),
    h("div.results", table(columns(rows, shown, order, found.currency), rows.slice(0, MOST_ROWS))),
    rows.length > MOST_ROWS &&
      h("p.padded.muted", `The first ${MOST_ROWS} of ${number(rows.length)}, in this order.`),
  );
}

/** @type {(row: any, field: string) => string | number | null} Such as `metrics.loss`. */
function valueOf(row, field) {
  const [part, ...name] = field.split(".");
  const value = (name.length ? row[part]?.[name.join(".")] : row[part]) ?? null;
  return typeof value === "string" && value.trim() && Number.isFinite(+value) ? +value : value;
}

/** @type {(rows: Result[], order: string) => Result[]} Those with no value come last. */
function sorted(rows, order) {
  const [field, sign] = order.startsWith("-") ? [order.slice(1), -1] : [order, 1];
  return rows.toSorted((one, other) => {
    const [a, b] = [valueOf(one, field), valueOf(other, field)];
    if (a == null || b == null) return +(a == null) - +(b == null);
    if (typeof a === "number" && typeof b === "number") return sign * (a - b);
    return sign * `${a}`.localeCompare(`${b}`, undefined, { numeric: true });
  });
}

/** @type {(rows: Result[], names: string[], order: string, currency: string | null) => any[]} */
function columns(rows, names, order, currency) {
  /** @type {(title: string, field: string, cell: (row: Result) => unknown) => unknown[]} */
  const column = (title, field, cell) => {
    const arrow = { [field]: " ↑", [`-${field}`]: " ↓" }[order];
    const href = here({ order: order === field ? `-${field}` : field });
    const classes = ["name", "state"].includes(field) ? "" : "number";
    return [h("a", { href, "aria-current": Boolean(arrow) }, title, arrow), cell, classes];
  };
  const values = [...new Set(rows.flatMap((row) => Object.keys(row.values)))];
  return [
    column("Member", "name", (row) => h("a.name", { href: toJob(row.id) }, row.name)),
    ...names.map((name) => column(name, `metrics.${name}`, (row) => figure(row.metrics[name]))),
    ...values.map((name) => column(name, `values.${name}`, (row) => row.values[name] ?? "–")),
    column("State", "state", (row) => badge(row.stopped_early ? "stopped_early" : row.state)),
    rows.some((row) => row.gpu_hours)
      ? column("GPU hours", "gpu_hours", (row) => figure(row.gpu_hours))
      : column("CPU hours", "cpu_hours", (row) => figure(row.cpu_hours)),
    rows.some((row) => row.cost) && column("Cost", "cost", (row) => money(row.cost ?? 0, currency)),
  ];
}
