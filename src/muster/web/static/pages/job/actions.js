// The buttons that change a job.

import { go, to, toJob } from "../../lib/address.js";
import { call, freshKey, path } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { mayManage, maySubmit, owns } from "../../lib/identity.js";
import { isFinished } from "../../parts/job-table.js";
import { act, ask } from "../../parts/overlays.js";

const post = (job, action, options) => call("POST", path`/jobs/${job.id}/${action}`, options);
const button = (label, onclick) => h("button", { key: label, onclick }, label);

function outcome({ name, state, reason, tasks }) {
  const running = tasks.filter((task) => ["starting", "running"].includes(task.state)).length;
  const steady = state === "running" && !reason;
  if (state === "succeeded" || state === "failed") return `${name} had already ${state}.`;
  return steady ? `${name} has ${counted(running, "task")}.` : `${name} is ${state}: ${reason}.`;
}

export function actions(job) {
  if (job.external)
    return !isFinished(job) && mayManage(job) && button("Cancel", () => cancel(job));
  if (isFinished(job)) {
    const partly =
      job.members?.succeeded > 0 && job.state !== "succeeded" && job.kind !== "schedule";
    return [
      partly && owns(job) && button("Run the rest again", () => rerun(job)),
      maySubmit() && h("a.button", { href: to("/submit", { from: job.id }) }, "Run again"),
    ];
  }
  const resume = () => act(() => post(job, "resume"), outcome);
  return (
    mayManage(job) && [
      !job.members && button("Scale", () => scale(job)),
      job.state === "suspended" ? button("Resume", resume) : button("Suspend", () => suspend(job)),
      button("Cancel", () => cancel(job)),
    ]
  );
}

function cancel(job) {
  ask({
    title: `Cancel ${job.name}?`,
    content: h(
      "p",
      `${job.members ? "All its members" : "Its tasks"} will be stopped. This cannot be undone.`,
    ),
    confirm: "Cancel the job",
    danger: true,
    action: () => post(job, "cancel"),
    success: outcome,
  });
}

function suspend(job) {
  ask({
    title: `Suspend ${job.name}?`,
    content: h(
      "p",
      "Its tasks will be stopped and its room given up. Once resumed it starts again, from a checkpoint if it keeps any.",
    ),
    confirm: "Suspend the job",
    action: () => post(job, "suspend"),
    success: outcome,
  });
}

function rerun(job) {
  const options = { body: {}, headers: { "Idempotency-Key": freshKey() } };
  ask({
    title: `Run the rest of ${job.name} again?`,
    content: h(
      "p",
      "The members that did not succeed become a new job. It has the first run's folder and variables, with the code that is there now. Pods get the code that they had.",
    ),
    confirm: "Run them",
    action: async () => go(toJob((await post(job, "rerun", options)).id)),
  });
}

function scale(job) {
  const sizes = Object.entries(job.spec.roles).map(([role, { replicas = 1 }]) => [
    role,
    replicas.max ? `${replicas.min}-${replicas.max}` : `${replicas}`,
  ]);
  const input = ([role, value]) =>
    h(
      "label.field",
      `Tasks of ${role}`,
      h("input", { name: role, value, required: true, autocomplete: "off" }),
    );
  ask({
    title: `Scale ${job.name}`,
    content: [
      sizes.map(input),
      h(
        "p.muted",
        "A number, or a range such as 2-8. A job that cannot change its size as it runs will restart.",
      ),
    ],
    confirm: "Scale the job",
    success: outcome,
    action: (roles) => post(job, "scale", { body: { roles } }),
  });
}
