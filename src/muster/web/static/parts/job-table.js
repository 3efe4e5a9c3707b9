// A page of jobs, wherever jobs are listed.

import { here, query, toJob } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { counted, duration, number, resources, seconds, sentence } from "../lib/format.js";
import { badge, meter, table, when } from "./layout.js";
import { queueLink, told, userLink } from "./mentions.js";

export const STATE_FILTERS = {
  "": "All",
  running: "Running",
  waiting: "Waiting",
  failed: "Failed",
  succeeded: "Succeeded",
  cancelled: "Cancelled",
};

const STATES = { running: ["starting", "running"], waiting: ["queued", "suspended"] };

export const statesFor = (filter) => STATES[filter] ?? filter;
export const isFinished = (job) => Boolean(job.finished_at);
export const jobLink = (job) => h("a.name", { href: toJob(job.id) }, job.name);
const isWaiting = (job) => STATES.waiting.includes(job.state);

export function runTime(job) {
  if (!job.started_at) return null;
  if (job.run_seconds != null)
    return duration(job.run_seconds + seconds() - seconds(job.running_since));
  return isWaiting(job) ? null : duration(seconds(job.finished_at) - seconds(job.started_at));
}

export function shownState({ state, reason, not_run }) {
  if (not_run) return "not_run";
  const unneeded = state === "cancelled" && reason.match(/^(skipped|stopped early)/);
  return unneeded ? unneeded[0].replace(" ", "_") : state;
}

export const valuesOf = (job) =>
  Object.entries(job.values)
    .map(([name, value]) => `${name}=${value}`)
    .join(" ");

export function progress({ total, succeeded, failed, running, cancelled, skipped, not_run }) {
  const parts = [
    ["tone-good", succeeded],
    ["tone-bad", failed - not_run],
    ["tone-over", cancelled + skipped + not_run],
    ["tone-running", running],
  ];
  return h("span.progress", meter(total, ...parts), `${number(succeeded)} of ${number(total)}`);
}

export function size(job) {
  if (job.kind === "schedule") return counted(job.members.total, "run");
  if (job.members) return progress(job.members);
  const { gpu, cpu } = job.resources;
  const tasks =
    job.max_tasks > job.min_tasks
      ? `${job.min_tasks}–${job.max_tasks} tasks`
      : counted(job.min_tasks, "task");
  return [resources(gpu ? { gpu } : { cpu }), job.max_tasks > 1 && h("span.muted", ` · ${tasks}`)];
}

function identity(job) {
  const troubled = ["queued", "suspended", "failed"].includes(job.state) || job.members?.failed > 0;
  return [
    h(
      "div.line",
      jobLink(job),
      job.kind !== "job" && h("span.tag", job.kind),
      h("code.muted.wide", job.id),
    ),
    valuesOf(job) && h("div.values", h("code.muted", valuesOf(job))),
    troubled && h("div.reason", { title: sentence(job.reason) }, told(job.reason)),
  ];
}

export function jobTable(jobs, { sortable = false, selected } = {}) {
  const { sort = "newest" } = query();
  const sorter = (title, arrows, next) => {
    const href = here({ sort: next, cursor: null });
    return sortable
      ? h(
          "a",
          { href, title: `Sort by ${next}`, "aria-current": sort in arrows },
          title,
          arrows[sort],
        )
      : title;
  };
  const byTime = sorter(
    "Submitted",
    { newest: " ↓", oldest: " ↑" },
    sort === "newest" ? "oldest" : "newest",
  );
  const columns = [
    selected?.column,
    [sorter("Job", { name: " ↑" }, "name"), identity, "main"],
    ["State", (job) => badge(shownState(job))],
    ["User", (job) => userLink(job.user), "wide clipped"],
    ["Queue", (job) => queueLink(job.queue), "wide clipped"],
    ["Size", size, "wide"],
    ["Ran for", (job) => runTime(job) ?? "–", "number wide"],
    [byTime, (job) => when(job.submitted_at), "number"],
    ["Ended", (job) => (job.finished_at ? when(job.finished_at) : "–"), "number wide"],
  ];
  return [table(columns, jobs, (job) => ({ key: job.id, class: "leads" })), selected?.bar];
}

export function pager(page) {
  const { cursor } = query();
  const first = cursor && h("a.button", { href: here({ cursor: null }) }, "First page");
  const next =
    page.next &&
    h(
      "a.button",
      { href: here({ cursor: page.next }), onclick: () => scrollTo(0, 0) },
      "Next page",
    );
  return (first || next) && h("nav.pager", { "aria-label": "Pages" }, first, next);
}
