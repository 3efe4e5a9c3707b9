// The rack or the node that is chosen, beside the map.

import { here } from "../../lib/address.js";
import { call, path } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { counted, NOUNS, sentence } from "../../lib/format.js";
import { isAdmin } from "../../lib/identity.js";
import { live } from "../../lib/live.js";
import { icon } from "../../parts/icons.js";
import { jobLink } from "../../parts/job-table.js";
import { badge, facts, loaded, table } from "../../parts/layout.js";
import { told, userLink } from "../../parts/mentions.js";
import { act } from "../../parts/overlays.js";
import { drain, drainFacts } from "./drain.js";
import { idleFeed } from "./idle.js";
import { KINDS, rackName } from "./rack.js";
import { kindsOf } from "./survey.js";

const MOST_ROWS = 200;

export const kindOf = ({ spec }) => (spec.slurm ? "Slurm" : spec.yarn ? "YARN" : "Kubernetes");

const stateOf = (state, isEmpty) => badge(state === "draining" && isEmpty ? "drained" : state);

function panel(title, leaving, ...content) {
  const close = h("a.button.quiet", { href: here(leaving), "aria-label": "Close" }, icon("close"));
  const drawn = (element, isNew) => isNew && element.focus({ preventScroll: true });
  return h(
    "aside.card.panel",
    { key: title, "aria-label": title, tabindex: -1, drawn },
    h("header", h("h2", title), close),
    content,
  );
}

const strip = (kinds) =>
  h(
    "span.strip",
    kinds.map((kind, i) => h("span", { class: kind, "data-tip": `GPU ${i}: ${KINDS[kind]}` })),
  );

export function rackPanel(rack, by) {
  const columns = [
    ["Node", (i) => h("a.name", { href: here({ node: rack.nodes[i] }) }, rack.nodes[i]), "main"],
    ["Taken", (i) => (rack.gpus[i] ? strip(rack.cells[i]) : `${rack.cpu[i]}% CPU`)],
    ["State", (i) => stateOf(rack.states[i], !rack.cpu[i] && !/[bis]/.test(rack.gpus[i]))],
  ];
  const more =
    rack.nodes.length > MOST_ROWS &&
    h("p.padded.muted", `The first ${MOST_ROWS} of ${counted(rack.nodes.length, "node")}.`);
  const rows = [...rack.nodes.keys()].slice(0, MOST_ROWS);
  return panel(
    sentence(rackName(rack, by)),
    { rack: null, cluster: null },
    table(columns, rows, () => ({ class: "leads" })),
    more,
  );
}

export function nodePanel(name, clusters) {
  const isIdle = (job) =>
    idleFeed().data?.some((each) => each.job.id === job.id && each.nodes.includes(name));
  const jobList = (title, jobs) =>
    jobs.length > 0 &&
    table(
      [
        [title, (job) => [jobLink(job), " ", isIdle(job) && h("span.tag", "idle GPU")], "main"],
        ["User", (job) => userLink(job.user), "clipped"],
      ],
      jobs,
      () => ({ class: "leads" }),
    );
  const draw = ({ node, gpus, jobs, held_for }) => {
    const taken = Object.entries(node.resources).map(([resource, all]) => [
      NOUNS[resource] ?? resource,
      `${node.used[resource] ?? 0} of ${all}`,
    ]);
    const labels = [
      ...Object.entries(node.labels).map(([key, value]) => `${key}=${value}`),
      ...node.taints.map((taint) => `taint ${taint}`),
    ];
    const ordered = node.state === "draining" || node.state === "set_aside" || node.reason;
    const resume = () =>
      act(
        async () => {
          await call("POST", path`/nodes/${node.name}/resume`);
          return call("GET", path`/nodes/${node.name}`);
        },
        ({ node }) => `${node.name} is ${node.state}.`,
      );
    const draining = node.state === "draining";
    const cluster = clusters.find((each) => each.name === node.cluster);
    // Slurm and YARN choose their nodes themselves, whatever Muster drains.
    const placed = !cluster || kindOf(cluster) === "Kubernetes";
    const action = [
      placed &&
        (draining || !ordered) &&
        h("button", { onclick: () => drain(node) }, draining ? "Deadline" : "Drain"),
      ordered && h("button", { onclick: resume }, "Resume"),
    ];
    return [
      h(
        "div.padded.stack",
        h(
          "div.toolbar",
          stateOf(node.state, !node.tasks),
          isAdmin() && h("span.push.actions", action),
        ),
        node.reason && h("p", told(node.reason)),
        gpus && strip(kindsOf(gpus, node.state)),
      ),
      drainFacts(node),
      facts(...taken, ["Tasks", `${node.tasks}`], ["Cluster", node.cluster]),
      labels.length > 0 &&
        h(
          "div.padded.tags",
          labels.map((label) => h("span.tag", label)),
        ),
      jobList("Runs", jobs),
      jobList("Holds room for", held_for),
    ];
  };
  return panel(name, { node: null }, loaded(live(path`/nodes/${name}`, 3), draw));
}
