// Every cluster, as a map of its racks.

import { go, here, query } from "../../lib/address.js";
import { withQuery } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { memo } from "../../lib/drawing.js";
import { counted, number, percent, sentence } from "../../lib/format.js";
import { dispensable, live } from "../../lib/live.js";
import { choice, chosen, menu, search, toolbar } from "../../parts/controls.js";
import { badge, callout, empty, figures, heading, legend, loaded } from "../../parts/layout.js";
import { idleJobs } from "./idle.js";
import { kindOf, nodePanel, rackPanel } from "./panels.js";
import { KINDS, rackCard } from "./rack.js";
import { survey } from "./survey.js";

const LENSES = {
  "": "All",
  free: "Free",
  fragment: "Fragments",
  idle: "Idle",
  reserved: "Reserved",
  out: "Out of service",
};
const DENSE_FROM = 600; // nodes

export function clustersPage() {
  const { by, q = "", node, rack, cluster } = query();
  const map = live(withQuery("/node-map", { by }), 5, "map");
  const remote = dispensable(live("/clusters", 10)); // one that is connecting holds it up
  const draw = (data) => {
    const whole = memo("survey", [data], () => survey(data.racks));
    if (!whole.nodes)
      return h(
        "section.card",
        empty("No nodes", "Add a cluster with ", h("code", "muster clusters add"), "."),
      );
    const lens = chosen("show", LENSES);
    const picked = whole.racks.find(
      (each) => each.name === (rack ?? "") && each.cluster === cluster,
    );
    const panel = node ? nodePanel(node, remote.data ?? []) : picked && rackPanel(picked, data.by);
    const racks = memo("racks", [whole, q, lens, node, picked, remote.data], () =>
      clusters(whole, data.by, remote.data ?? [], {
        q: q.trim().toLowerCase(),
        lens,
        node,
        picked,
      }),
    );
    return [
      totals(whole),
      toolbar(
        search("Find a node, a rack or a GPU model", "q", () => {
          const [word, names] = [q.trim().toLowerCase(), whole.racks.flatMap((each) => each.nodes)];
          const found = names.filter((name) => word && name.toLowerCase().includes(word));
          const node = found.find((name) => name.toLowerCase().split("@")[0] === word) ?? found[0];
          if (node) go(here({ node }));
        }),
        choice("Show", "show", LENSES),
        data.labels.length > 1 &&
          menu(
            "Group by",
            "by",
            data.labels.map((key) => [key, `By ${key}`]),
            data.by,
          ),
      ),
      lens === "idle" && idleJobs(),
      legend(...Object.entries(KINDS).filter(([kind]) => whole.kinds.has(kind))),
      h("div.map", { class: panel && "with-panel" }, racks, panel),
    ];
  };
  const unreachable = remote.data?.filter((each) => each.state === "unreachable") ?? [];
  return [
    heading("Clusters"),
    h(
      "div.stack",
      unreachable.map(({ name, reason }) =>
        callout(
          "bad",
          `${name} does not answer`,
          h("p", `${sentence(reason)}. Its nodes are shown as they last were.`),
        ),
      ),
    ),
    loaded(map, draw),
  ];
}

function totals({ nodes, out, gpus, count, wholeNodes, held, cpu }) {
  const free = count.free + count.fragment;
  const all = ["Nodes", number(nodes), out ? `${number(out)} out of service` : "All in service"];
  if (!gpus)
    return figures(
      all,
      ["CPUs taken", percent(cpu / nodes / 100), "Mean of the nodes"],
      ["Reserved", number(held), "Nodes held for waiting jobs"],
    );
  return figures(
    all,
    [
      "Free GPUs",
      [number(free), h("small", ` of ${number(gpus)}`)],
      `${counted(wholeNodes, "whole node")}`,
    ],
    [
      "Fragmentation",
      percent(free ? count.fragment / free : 0),
      `${number(count.fragment)} free on nodes in use`,
    ],
    [
      "Idle GPUs",
      number(count.idle),
      h("a", { href: here({ show: "idle" }) }, "Taken, but under 5% busy"),
    ],
    ["Reserved GPUs", number(count.reserved), `Room is held on ${counted(held, "node")}`],
  );
}

function clusters(whole, by, statuses, view) {
  const wanted = (rack) =>
    (!view.lens || rack.kinds.has(view.lens)) &&
    (!view.q ||
      [rack.name, ...rack.gpu_models, ...rack.nodes].some((name) =>
        name.toLowerCase().includes(view.q),
      ));
  const dense = whole.nodes >= DENSE_FROM;
  const section = ([name, racks]) => {
    const status = statuses.find((each) => each.name === name);
    const size = counted(
      racks.reduce((total, rack) => total + rack.nodes.length, 0),
      "node",
    );
    const title = h(
      "h2",
      name,
      status && badge(status.state),
      h(
        "span.muted",
        size,
        status && ` · ${kindOf(status)} ${status.version.replace(/^slurm(-wlm)? /i, "")}`,
        status && kindOf(status) !== "Kubernetes" && ". Only Muster's jobs are shown",
      ),
    );
    return h(
      "section",
      { key: name },
      title,
      h(
        "div.racks",
        { class: dense && "dense" },
        racks.map((rack) => rackCard(rack, by, { ...view, dense })),
      ),
    );
  };
  const sections = [...Map.groupBy(whole.racks.filter(wanted), (rack) => rack.cluster)].map(
    section,
  );
  return h(
    "div.stack",
    { "data-lens": view.lens || null },
    sections.length
      ? sections
      : h("section.card", empty("No node matches", "Try another word, or show all.")),
  );
}
