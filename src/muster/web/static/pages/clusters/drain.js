// @ts-check
// Drains a node, and shows how far a drain has come.

import { call, path } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { clock, duration, seconds, sentence } from "../../lib/format.js";
import { seesEverything } from "../../lib/identity.js";
import { live } from "../../lib/live.js";
import { facts } from "../../parts/layout.js";
import { ask } from "../../parts/overlays.js";

/** @typedef {{name: string, state: string, reason: string}} Node */

/** @type {(time: string | null) => string | null} */
function moment(time) {
  const left = seconds(time) - Date.now() / 1000;
  return (
    time && `${clock(seconds(time))}, ${left > 0 ? `in ${duration(left)}` : "which has passed"}`
  );
}

/** @param {Node} node */
export function drainFacts(node) {
  if (node.state !== "draining" || !seesEverything()) return null;
  const downtime = live(path`/nodes/${node.name}/downtime`, 3).data;
  const busy = downtime && !downtime.may_go_down;
  return (
    downtime &&
    facts(
      ["Now", sentence(downtime.reason)],
      ["Deadline", moment(downtime.deadline) ?? "None"],
      ["Expected to be free", busy && moment(downtime.expected)],
      ["Free by", busy && (moment(downtime.free_by) ?? "Not known")],
    )
  );
}

/** @param {Node} node */
export function drain({ name, state, reason }) {
  const again = state === "draining";
  /** @type {(label: string, name: string, placeholder: string, value?: string) => unknown} */
  const input = (label, name, placeholder, value) =>
    h("label.field", label, h("input", { name, placeholder, value, autocomplete: "off" }));
  ask({
    title: again ? `Change the deadline of ${name}?` : `Drain ${name}?`,
    content: [
      h(
        "p",
        "With a deadline, tasks that are still there then are preempted. Without one, they finish and nothing new starts.",
      ),
      input("Deadline", "deadline", "None, or from now, such as 2h"),
      input("Reason", "reason", "New firmware", again ? reason.match(/\((.*)\)$/)?.[1] : ""),
    ],
    confirm: again ? "Change the deadline" : "Drain the node",
    danger: false,
    success: (/** @type {{reason: string, deadline: string | null}} */ { reason, deadline }) =>
      `${name}: ${reason}.${deadline ? ` Its deadline is ${moment(deadline)}.` : ""}`,
    action: (/** @type {Record<string, string>} */ { deadline, reason }) =>
      call("POST", path`/nodes/${name}/drain`, {
        body: { deadline: deadline.trim() || null, reason, replace: again },
      }),
  });
}
