// How a job stands, and how it came to.

import { toJob } from "../../lib/address.js";
import { path, withQuery } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import {
  clock,
  duration,
  fullTime,
  number,
  relative,
  resources,
  seconds,
  sentence,
} from "../../lib/format.js";
import { dispensable, live } from "../../lib/live.js";
import { jobLink, runTime, shownState, size, valuesOf } from "../../parts/job-table.js";
import { callout, card, facts, toneOf } from "../../parts/layout.js";
import { linked, queueLink, told, userLink } from "../../parts/mentions.js";
import { styled } from "./logs.js";
import { members } from "./members.js";
import { provenance } from "./provenance.js";
import { metrics, results } from "./results.js";
import { tasks } from "./tasks.js";
import { timeline } from "./timeline.js";

const MOST_EVENTS = 100;

export function overviewTab(job) {
  return [
    h(
      "div.stack",
      standing(job),
      job.failure && failure(job),
      job.warnings.map((text) => callout("paused", "Not as asked", h("p", sentence(text)))),
      job.advice.map((text) =>
        callout("paused", "It asks for more than it uses", h("p", sentence(text))),
      ),
    ),
    h("section.card", details(job)),
    job.kind === "array" ? results(job) : job.kind === "job" && metrics(job),
    job.members ? members(job) : [tasks(job), timeline(job)],
    provenance(job),
    history(job),
  ];
}

function standing(job) {
  if (job.state === "queued" && job.kind !== "schedule") return waiting(job);
  const known = job.state === "succeeded" || (job.state === "failed" && job.failure);
  return job.reason && !known && callout(toneOf(shownState(job)), told(job.reason));
}

function waiting(job) {
  const why = live(path`/jobs/${job.id}/why?forecast=false`, 5).data;
  const forecast = dispensable(live(path`/jobs/${job.id}/why`, 60)); // it takes a process
  const start = forecast.data?.expected_start && seconds(forecast.data.expected_start);
  const expected = start
    ? [h("b", `${clock(start)}, ${start > seconds() ? relative(start) : "any moment now"}`), ". "]
    : forecast.data && "Not known: ";
  const basis = forecast.data?.forecast_basis ?? "";
  return callout(
    "waiting",
    "Why it waits",
    h("p", told(job.reason)),
    facts(
      [
        "Expected start",
        forecast.data
          ? basis && [expected, h("span.muted", start ? sentence(basis) : basis)]
          : "Working it out…",
      ],
      ["What would start it", why?.remedy && told(why.remedy)],
      [
        "Ahead of it",
        why?.ahead.length && why.ahead.map((other, i) => [i > 0 && ", ", jobLink(other)]),
      ],
    ),
  );
}

function failure({ id, state, failure: { task, attempt, reason, last_lines } }) {
  return callout(
    "bad",
    `${task} failed first${state === "failed" ? "" : `, in attempt ${attempt}`}`,
    h(
      "p",
      `It ${reason}. `,
      h("a", { href: withQuery(toJob(id, "logs"), { task, attempt }) }, "See its log"),
    ),
    last_lines.length > 0 &&
      h(
        "pre.output",
        { tabindex: 0 },
        last_lines.slice(-10).map((line) => [styled(line), "\n"]),
      ),
  );
}

function details(job) {
  const submitted = seconds(job.submitted_at);
  const { framework, image, retries, timeout, schedule } = job.spec;
  const zone = schedule?.timezone ? ` (${schedule.timezone})` : "";
  return facts(
    ["Values", valuesOf(job) && h("code", valuesOf(job))],
    ["User", userLink(job.user)],
    ["Queue", queueLink(job.queue)],
    ["From Kubernetes", job.namespace && `Namespace ${job.namespace}`],
    ["Submitted", h("time", { title: fullTime(submitted) }, clock(submitted))],
    [
      "Waited",
      job.kind !== "schedule" && duration(seconds(job.started_at ?? job.finished_at) - submitted),
    ],
    ["Ran for", runTime(job)],
    ["Ended", job.finished_at && clock(seconds(job.finished_at))],
    ["Timeout", timeout],
    [job.members ? "Members" : "Asks for", job.members ? size(job) : resources(job.resources)],
    ["Schedule", schedule && h("code", schedule.cron + zone)],
    ["Priority", job.priority],
    ["Retries", retries && `${job.retries_used} of ${retries}`],
    ["Preemptions", job.preemptions && number(job.preemptions)],
    ["Exit code", job.started_at && job.exit_code],
    ["Framework", framework],
    ["Image", !job.warnings.some((text) => text.startsWith(`the image ${image} `)) && image],
  );
}

function history({ events }) {
  const item = ({ at, kind, message }) =>
    h(
      "li",
      h("time", { title: fullTime(seconds(at)) }, clock(seconds(at), { exact: true })),
      h("b", sentence(kind)),
      h("span", linked(message)),
    );
  const more =
    events.length > MOST_EVENTS &&
    h("span.muted", `The last ${MOST_EVENTS} of ${number(events.length)}`);
  return card("History", more, h("ol.events", events.slice(-MOST_EVENTS).reverse().map(item)));
}
