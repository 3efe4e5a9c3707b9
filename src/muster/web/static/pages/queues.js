// The tree of queues, and the one that is chosen over time and by user.

import { here, query, to } from "../lib/address.js";
import { withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { amount, counted, NOUNS, number, seconds, sum } from "../lib/format.js";
import { isAdmin, maySubmit, seesEverything } from "../lib/identity.js";
import { live } from "../lib/live.js";
import { chart } from "../parts/chart.js";
import { choice, chosen, resourceOptions, search } from "../parts/controls.js";
import { badge, card, empty, heading, legend, loaded, meter, table } from "../parts/layout.js";

const PERIODS = { "6h": "6 hours", "24h": "Day", "168h": "Week", "720h": "30 days" };
const MOST_ROWS = 200;
const RECORDED_WITHIN = 90; // seconds

const period = () => chosen("period", PERIODS, "24h");

export function queuesPage() {
  const shares = live("/queues/shares", 3);
  const options = resourceOptions((resource) => shares.data?.[0].guaranteed[resource]);
  const resource = chosen("resource", options);
  const { queue = "" } = query();
  const edit =
    seesEverything() &&
    h("a.button", { href: to("/queues/edit") }, isAdmin() ? "Edit the tree" : "Queue file");
  const feeds = [historyOf(queue), live(withQuery("/queues/users", { queue }), 5, "users")];
  return [
    heading("Queues", { actions: [choice("Resource", "resource", options), edit] }),
    loaded(shares, (all) => [
      tree(all, resource, queue),
      h("div.split", overTime(feeds[0], queue, resource), byUser(feeds[1], queue, resource)),
    ]),
  ];
}

function tree([whole, ...queues], resource, picked) {
  const { q = "" } = query();
  const matching = queues.filter((share) => share.name.toLowerCase().includes(q.toLowerCase()));
  const settings = new Map((live("/queues", 5).data ?? []).map((queue) => [queue.name, queue]));
  const tops = queues.filter((share) => !share.name.includes("."));
  const guaranteed = { [resource]: sum(tops, (share) => share.guaranteed[resource]) };
  const rows = [{ ...whole, guaranteed }, ...matching.slice(0, MOST_ROWS)];
  const limit = ({ name }) =>
    name
      ? (settings.get(name)?.max[resource] ?? h("span.faint", "–"))
      : amount(resource, whole.guaranteed[resource]);
  const scale = Math.max(
    ...rows.map((share) =>
      Math.max(
        share.guaranteed[resource],
        share.used[resource] + Math.min(share.waiting[resource], whole.guaranteed[resource]),
      ),
    ),
  );
  const figure = (kind) => (share) =>
    share[kind][resource] ? amount(resource, share[kind][resource]) : h("span.faint", "–");
  const name = (share) => {
    const parts = share.name ? share.name.split(".") : [];
    const text = (q ? share.name : parts.at(-1)) || "All queues";
    return h(
      "a.name.branch",
      {
        href: here({ queue: share.name }),
        style: { "--depth": q ? 0 : parts.length },
        title: share.name,
      },
      text,
    );
  };
  const columns = [
    ["Queue", name],
    [
      legend(
        ["used", "Used"],
        ["borrowed", "Borrowed"],
        ["wanted", "Waiting"],
        ["tick", "Guaranteed"],
      ),
      (share) => bar(share, resource, scale),
      "main wide",
    ],
    ["State", ({ name }) => settings.has(name) && badge(settings.get(name).state)],
    ["Guaranteed", figure("guaranteed"), "number"],
    ["Max", limit, "number"],
    ["Fair share", figure("fair_share"), "number"],
    ["Used", figure("used"), "number"],
    ["Borrowed", figure("borrowed"), "number"],
    ["Waiting", figure("waiting"), "number"],
    [
      "Jobs",
      (share) =>
        h(
          "a",
          { href: to("/jobs", { queue: share.name }) },
          `${number(share.running)} run`,
          share.waiting_jobs > 0 && `, ${number(share.waiting_jobs)} wait`,
        ),
      "number",
    ],
  ];
  return h(
    "section.card",
    queues.length > 20 &&
      h(
        "header",
        search("Find a queue", "q"),
        matching.length > MOST_ROWS &&
          h("span.muted", `The first ${MOST_ROWS} of ${counted(matching.length, "queue")}`),
      ),
    h(
      "div.tree",
      table(columns, rows, (share) => ({
        key: share.name,
        class: "leads",
        "aria-current": share.name === picked,
      })),
    ),
    !queues.length &&
      empty(
        seesEverything() ? "No queues yet" : "No queue is yours to see",
        maySubmit()
          ? "Each user gets one with their first job. A queue file shares room among teams."
          : "Ask an admin for a role in one.",
      ),
  );
}

function bar(share, resource, scale) {
  const [used, borrowed, waiting, guaranteed] = ["used", "borrowed", "waiting", "guaranteed"].map(
    (kind) => share[kind][resource],
  );
  const parts = [
    ["used", used - borrowed],
    ["borrowed", borrowed],
    ["wanted", Math.min(waiting, scale - used)],
  ];
  return h(
    "span.gauge",
    meter(scale, ...parts),
    guaranteed > 0 && h("span.tick", { style: { left: `${(100 * guaranteed) / scale}%` } }),
  );
}

function historyOf(queue) {
  const since = Math.floor(seconds() / 60) * 60 + 60 - parseInt(period()) * 3600;
  return live(withQuery("/queues/history", { queue, since }), 30, "history");
}

function overTime(feed, queue, resource) {
  const draw = (history) => {
    if (!history.running.some(Boolean) && !history.waiting_jobs.some(Boolean))
      return empty("Nothing recorded", "No job ran or waited in this time.");
    const unrecorded = seconds() - history.at.at(-1) < RECORDED_WITHIN && !history.running.at(-1);
    const at = unrecorded ? history.at.slice(0, -1) : history.at;
    const of = (kind) => history[kind][resource].slice(0, at.length);
    const own = of("used").map((used, i) => used - of("borrowed")[i]);
    const series = [
      { label: queue ? "Within guarantee" : "Used", kind: "used", area: true, values: own },
      queue && {
        label: "Borrowed",
        kind: "borrowed",
        area: true,
        values: of("borrowed"),
        base: own,
      },
      { label: "Waiting", kind: "wanted", area: true, values: of("waiting"), base: of("used") },
      queue && { label: "Fair share", kind: "fair", values: of("fair_share") },
      { label: queue ? "Guaranteed" : "Capacity", kind: "limit", values: of("guaranteed") },
    ];
    return chart(`${NOUNS[resource]} over time`, {
      at,
      step: history.step,
      resource,
      series: series.filter(Boolean),
    });
  };
  return card(
    `${queue || "All queues"} over time`,
    choice("Period", "period", PERIODS, period()),
    loaded(feed, draw),
  );
}

function byUser(feed, queue, resource) {
  const draw = (users) => {
    if (!users.length) return empty("Nobody", "No job that you may see runs or waits here.");
    const most = Math.max(...users.map((user) => user.used[resource]));
    const columns = [
      ["User", ({ user }) => h("a.name", { href: to("/jobs", { queue, user }) }, user), "clipped"],
      [h("span.unseen", "Share"), ({ used }) => meter(most, ["used", used[resource]]), "fill"],
      ["Used", ({ used }) => amount(resource, used[resource]), "number"],
      [
        "Jobs waiting",
        ({ waiting_jobs: count }) => (count ? number(count) : h("span.faint", "–")),
        "number",
      ],
    ];
    return h(
      "div.bounded",
      table(
        columns,
        users.toSorted((a, b) => b.used[resource] - a.used[resource]),
        ({ user }) => ({ key: user, class: "leads" }),
      ),
    );
  };
  return card(
    "By user",
    h("a", { href: to("/usage", { queue, by: "user" }) }, "Over time"),
    loaded(feed, draw),
  );
}
