// @ts-check
// Metrics over their steps.

import { h } from "../lib/dom.js";

/**
 * @typedef {{steps: number[], values: (number | null)[]}} Curve
 * @typedef {Curve & {kind: string, tip: string}} Line `kind` is its class.
 */

/** @type {(value: number | null | undefined) => string} */
export const figure = (value) => (value == null ? "–" : String(Number(value.toPrecision(5))));

/** @type {(low: number, high: number) => number[]} Round values that enclose these. */
function marks(low, high) {
  const rough = (high - low || Math.abs(high) || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  return Array.from({ length: Math.max(last - first, 1) + 1 }, (_, i) => (first + i) * step);
}

/** @type {(values: number[]) => [number, number]} */
const rangeOf = (values) => [
  values.reduce((a, b) => Math.min(a, b)),
  values.reduce((a, b) => Math.max(a, b)),
];

/**
 * Values that span orders of magnitude get a log scale, or a run that diverged would
 * flatten all the others.
 * @type {(label: string, lines: Line[]) => unknown}
 */
export function curveChart(label, lines) {
  const values = lines.flatMap((line) => line.values).filter((value) => value != null);
  if (!values.length) return h("p.padded.muted", "It has no finite value.");
  const [low, high] = rangeOf(values);
  const isLog = low > 0 && high / low > 30;
  const scaled = isLog ? Math.log10 : Number;
  const [levels, ticks] = [
    marks(scaled(low), scaled(high)),
    marks(...rangeOf(lines.flatMap((line) => line.steps))),
  ];
  /** @type {(value: number, axis: number[]) => number} In per cent. */
  const along = (value, axis) => (100 * (value - axis[0])) / (axis[axis.length - 1] - axis[0]);

  const paths = lines.map(({ steps, values, kind, tip }) => {
    const moves = values.map((value, i) => {
      if (value == null) return "";
      const point = `${along(steps[i], ticks)} ${100 - along(scaled(value), levels)}`;
      return values[i - 1] == null ? `M${point}h0` : `L${point}`;
    });
    const classes = steps.length > 1 ? kind : `${kind} dot`;
    return h("path.line", { class: classes, d: moves.join(""), "data-tip": tip });
  });
  const rules = levels.map((level) =>
    h(
      "span.level",
      { style: { bottom: `${along(level, levels)}%` } },
      h("span", isLog ? figure(Number((10 ** level).toPrecision(2))) : figure(level)),
    ),
  );
  return h(
    "figure.chart.curves",
    h(
      "div.plot",
      { role: "img", "aria-label": `${label} by step${isLog ? ", on a log scale" : ""}` },
      h("div", rules),
      h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, paths),
    ),
    h(
      "div.time-axis",
      ticks.map((step) => h("span", { style: { left: `${along(step, ticks)}%` } }, figure(step))),
    ),
  );
}
