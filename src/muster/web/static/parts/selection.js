// @ts-check
// Chooses several jobs of a list, and acts on them all.

import { here } from "../lib/address.js";
import { ApiError, call, freshKey, path, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { kept, redraw } from "../lib/drawing.js";
import { counted, number, sentence } from "../lib/format.js";
import { mayManage, owns } from "../lib/identity.js";
import { act, ask, notify } from "./overlays.js";

/**
 * @typedef {{id: string, name: string, state: string, kind: string, finished_at: string | null,
 *   external: boolean}} Job
 * @typedef {{label: string, route: string, suits: (job: Job) => boolean}} Action
 */

const MOST_CHOSEN = 1000;
const MOST_NAMED = 12;

/** @type {Action[]} */
const ACTIONS = [
  {
    label: "Suspend",
    route: "suspend",
    suits: (job) => !job.finished_at && job.state !== "suspended" && !job.external,
  },
  { label: "Resume", route: "resume", suits: (job) => job.state === "suspended" },
  {
    label: "Rerun",
    route: "rerun",
    suits: (job) =>
      ["failed", "cancelled"].includes(job.state) &&
      job.kind !== "schedule" &&
      !job.external &&
      owns(job),
  },
  { label: "Cancel", route: "cancel", suits: (job) => !job.finished_at },
];

/**
 * The choice lasts from page to page, and ends when the filter changes.
 * @param {Record<string, unknown>} filter
 * @param {{jobs: Job[], next: string | null}} page
 */
export function selection(filter, page) {
  /** @type {Map<string, Job>} */
  const chosen = kept(`selection ${here({ cursor: null, sort: null })}`, () => new Map());
  const mine = page.jobs.filter(mayManage);
  for (const job of mine) if (chosen.has(job.id)) chosen.set(job.id, job);

  /** @type {(jobs: Job[], checked: boolean) => void} */
  const choose = (jobs, checked) => {
    for (const job of jobs) {
      if (checked) chosen.set(job.id, job);
      else chosen.delete(job.id);
    }
    redraw();
  };
  /** @type {(label: string, jobs: Job[]) => unknown} */
  const box = (label, jobs) => {
    const checked = jobs.every((job) => chosen.has(job.id));
    const onchange = () => choose(jobs, !checked);
    return h("label", h("input", { type: "checkbox", "aria-label": label, checked, onchange }));
  };
  const chooseAll = async () => {
    const all = await call("GET", withQuery("/jobs", { ...filter, limit: MOST_CHOSEN }));
    choose(all.jobs.filter(mayManage), true);
    if (all.next) notify(`Only the newest ${number(MOST_CHOSEN)} were looked at.`, "waiting");
  };
  const buttons = ACTIONS.map((action) => {
    const jobs = [...chosen.values()].filter(action.suits);
    const onclick = () => confirm(action, jobs, (job) => chosen.delete(job.id));
    return jobs.length > 0 && h("button", { onclick }, `${action.label} ${number(jobs.length)}`);
  });
  return {
    column: mine.length > 0 && [
      box("Select all on this page", mine),
      (/** @type {Job} */ job) => mayManage(job) && box(`Select ${job.name}`, [job]),
      "pick",
    ],
    bar:
      chosen.size > 0 &&
      h(
        "div.toolbar.chosen",
        h("b", `${number(chosen.size)} selected`),
        buttons,
        page.next && h("button.link", { onclick: () => act(chooseAll) }, "Select all that match"),
        h("button.link", { onclick: () => choose([...chosen.values()], false) }, "Clear"),
      ),
  };
}

/** @type {(action: Action, jobs: Job[], onDone: (job: Job) => void) => void} */
function confirm(action, jobs, onDone) {
  const key = freshKey();
  const names = jobs.slice(0, MOST_NAMED).map((job) => job.name);
  const more = jobs.length > MOST_NAMED ? ` and ${number(jobs.length - MOST_NAMED)} more` : "";
  // Waiting jobs first, or one would start on the capacity that another has just freed.
  const ordered = jobs.toSorted((a, b) => +(b.state === "queued") - +(a.state === "queued"));
  const run = async () => {
    /** @type {Map<string, number>} */
    const outcomes = new Map();
    let refused = false;
    for (const job of ordered) {
      const outcome = await apply(action, job, key).catch((error) => {
        refused = true;
        return `refused (${error.message})`;
      });
      if (!outcome.startsWith("refused")) onDone(job);
      outcomes.set(outcome, (outcomes.get(outcome) ?? 0) + 1);
    }
    const parts = [...outcomes].slice(0, 5).map(([text, count]) => `${number(count)} ${text}`);
    notify(`${sentence(parts.join(", "))}.`, refused ? "bad" : "good");
  };
  ask({
    title: `${action.label} ${counted(jobs.length, "job")}?`,
    content: h("p", `${names.join(", ")}${more}.`),
    confirm: `${action.label} them`,
    danger: action.route === "cancel",
    action: run,
    success: null,
  });
}

/** @type {(action: Action, job: Job, key: string, tries?: number) => Promise<string>} */
async function apply(action, job, key, tries = 10) {
  const options = { body: {}, headers: { "Idempotency-Key": `${key}/${job.id}` } };
  try {
    const { state, reason } = await call("POST", path`/jobs/${job.id}/${action.route}`, options);
    if (action.route === "rerun") return "submitted again";
    if (reason.startsWith("stopping")) return "stopping";
    return ["succeeded", "failed"].includes(state) ? `had already ${state}` : state;
  } catch (error) {
    if (!(error instanceof ApiError && error.status === 429 && tries)) throw error;
    await new Promise((resume) => setTimeout(resume, 1000));
    return apply(action, job, key, tries - 1);
  }
}
