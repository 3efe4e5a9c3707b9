// A workflow from left to right. Each job stands one column after the last that it waits for.

import { toJob } from "../../lib/address.js";
import { h } from "../../lib/dom.js";
import { sum } from "../../lib/format.js";
import { icon } from "../../parts/icons.js";
import { runTime, shownState } from "../../parts/job-table.js";
import { stateName, toneOf } from "../../parts/layout.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [156, 52, 204, 68];
const CONDITIONS = ["after", "after_end", "after_failure"];

export function graph(specs, made) {
  const members = new Map(made.map((job) => [job.member_index, job]));
  const steps = new Map(
    specs.map((spec, index) => [spec.name ?? "job", { spec, job: members.get(index) }]),
  );
  for (const [name, step] of steps) {
    const needs = CONDITIONS.flatMap((kind) =>
      (step.spec[kind] ?? []).map((other) => ({ kind, step: steps.get(other) })),
    );
    Object.assign(step, { name, needs: needs.filter((need) => need.step) });
  }
  const all = [...steps.values()];
  arrange(all);
  const size = {
    width: Math.max(...all.map((step) => step.x)) + WIDTH,
    height: Math.max(...all.map((step) => step.y)) + HEIGHT,
  };
  const edges = all.flatMap((step) => step.needs.map((need) => edge(need, step)));
  const style = { width: `${size.width}px`, height: `${size.height}px` };
  return h(
    "div.graph",
    h("div", { style }, h("svg", { ...size, "aria-hidden": true }, edges), all.map(box)),
  );
}

/** Within a column, a job lies as near as it can to those that it waits for. */
function arrange(steps) {
  const depth = (step) =>
    (step.depth ??= Math.max(-1, ...step.needs.map((need) => depth(need.step))) + 1);
  const wanted = ({ needs }) =>
    needs.length ? sum(needs, (need) => need.step.y) / needs.length : 0;
  for (const [column, members] of [...Map.groupBy(steps, depth)].sort(([a], [b]) => a - b)) {
    let free = 0;
    for (const step of members.sort((a, b) => wanted(a) - wanted(b))) {
      Object.assign(step, { x: column * ACROSS, y: Math.max(wanted(step), free) });
      free = step.y + DOWN;
    }
  }
}

function edge({ kind, step: from }, to) {
  const [x, y, endY] = [from.x + WIDTH, from.y + HEIGHT / 2, to.y + HEIGHT / 2];
  const bend = (x + to.x) / 2;
  return h("path", {
    class: kind,
    d: `M${x} ${y}C${bend} ${y} ${bend} ${endY} ${to.x - 1} ${endY}m-5 -4l5 4l-5 4`,
  });
}

function box({ name, job, needs, x, y }) {
  const state = job ? shownState(job) : "queued";
  const after = needs.map((need) => `${need.kind.replace("_", " ")}: ${need.step.name}`).join("\n");
  const style = { left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` };
  const remark = [stateName(state), job && runTime(job)].filter(Boolean).join(" · ");
  const attributes = {
    href: job && toJob(job.id),
    class: `tone-${toneOf(state)}`,
    style,
    "data-tip": after || null,
  };
  return h("a.step", attributes, icon(toneOf(state)), h("b", name), h("span.muted", remark));
}
