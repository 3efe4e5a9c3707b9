// Hours and cost by team, queue or user.

import { go, here, query } from "../lib/address.js";
import { download, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, fullTime, money, number, percent, seconds, sum } from "../lib/format.js";
import { live } from "../lib/live.js";
import { isoDate, periodOf, PERIODS } from "../lib/periods.js";
import { frame } from "../parts/chart.js";
import { choice, chosen, queueMenu, toolbar } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { card, empty, figures, heading, legend, loaded, meter, table } from "../parts/layout.js";
import { userLink } from "../parts/mentions.js";
import { act } from "../parts/overlays.js";

const DAY = 86400;
const MOST_DAYS = 400;
const GROUPS = { team: "Team", queue: "Queue", user: "User" };
const MEASURES = { cost: "Cost", gpu_hours: "GPU hours", cpu_hours: "CPU hours" };
const COLOURS = 6; // the last stands for all the rest

const dayName = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  timeZone: "UTC",
}).format;

export function usagePage() {
  const { queue } = query();
  const [group, period] = [chosen("by", GROUPS), chosen("period", PERIODS, "14d")];
  const { days, ...dates } = periodOf(period, query().from, query().to);
  const [first, last] = [dates.first, dates.last].map(isoDate);
  const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const by = group === "user" ? "user" : "queue";
  const filter = { by, queue, depth: group === "team" ? 1 : null };
  const address = withQuery("/usage/overview", { ...filter, days, last, timezone });
  const overview = live(address, 60, "usage");
  const csv = () => {
    const [since, until] = [overview.data.report.since, overview.data.report.until].map(seconds);
    const address = withQuery("/usage", { ...filter, since, until, format: "csv" });
    act(() => download(address, `usage-${first}-to-${last}.csv`));
  };
  const date = (label, name, value) => {
    // One date takes the other along, if the period would be longer than a report can be.
    const onchange = ({ target: { value } }) => {
      const dates = { from: first, to: last, [name]: value };
      const fits = periodOf(period, dates.from, dates.to).days <= MOST_DAYS;
      if (value >= "2000") go(here(fits ? dates : { from: value, to: value }), { replace: true });
    };
    return h("input", { type: "date", "aria-label": label, value, onchange });
  };
  const periods = h(
    "select",
    {
      "aria-label": "Period",
      value: query().from ? "" : period,
      onchange: ({ target }) => go(here({ period: target.value, from: null, to: null })),
    },
    Object.entries(PERIODS).map(([value, [text]]) => h("option", { value }, text)),
    query().from && h("option", { value: "" }, "These dates"),
  );
  const draw = ({ report, days: daily, all_rows: count, ...calendar }) => {
    const { rows, total, currency } = report;
    if (!rows.length)
      return h(
        "section.card",
        empty("Nothing was used", "No job that you may see held any room in this time."),
      );
    const measures = Object.fromEntries(
      Object.entries(MEASURES).filter(([name]) => total[name] || name === "cpu_hours"),
    );
    const measure = chosen("measure", measures);
    const more =
      count > rows.length &&
      h(
        "p.padded.muted",
        `The first ${rows.length} of ${counted(count, "row")}. The CSV file has them all.`,
      );
    return [
      totals(total, currency),
      card(
        "By day",
        choice("Measure", "measure", measures),
        byDay(daily, report, calendar, measure),
      ),
      h("section.card", breakdown(rows, total, measure, group, currency), more),
      h(
        "p.muted",
        `From ${fullTime(seconds(report.since))} until ${fullTime(seconds(report.until))}.`,
      ),
    ];
  };
  return [
    heading("Usage", {
      actions: h(
        "button",
        { onclick: csv, disabled: overview.loading || !overview.data },
        icon("download"),
        "CSV",
      ),
    }),
    toolbar(
      periods,
      date("First day", "from", first),
      date("Last day", "to", last),
      choice("Group by", "by", GROUPS),
      queueMenu(),
    ),
    loaded(overview, draw),
  ];
}

const nameOf = (row) => row.user ?? row.queue;
const colour = (rank) => `series-${Math.min(rank, COLOURS - 1)}`;

function totals(total, currency) {
  const hours = (resource, label) => {
    const used = total[`${resource}_used`];
    return (
      total[`${resource}_hours`] > 0 && [
        label,
        number(total[`${resource}_hours`]),
        used != null && `${percent(used)} in use`,
      ]
    );
  };
  const cost =
    total.cost == null ? ["Cost", "–", "No prices are set"] : ["Cost", money(total.cost, currency)];
  return figures(
    cost,
    hours("gpu", "GPU hours"),
    hours("cpu", "CPU hours"),
    hours("memory", "GiB hours"),
    ["Jobs", number(total.jobs)],
  );
}

function byDay(rows, report, { first, last }, measure) {
  const since = seconds(first);
  const count = (seconds(last) - since) / DAY + 1;
  const names = report.rows
    .slice(0, COLOURS)
    .map((row, rank) => (rank < COLOURS - 1 ? nameOf(row) : ""));
  const labels = names.map((name) => name || "Others");
  const days = Array.from({ length: count }, () => names.map(() => 0));
  for (const row of rows)
    days[(seconds(row.day) - since) / DAY][names.indexOf(nameOf(row))] = row[measure];
  const dateOf = (i) => dayName((since + i * DAY) * 1000);
  const column = (top) => (parts, i) => {
    const tip = [
      dateOf(i),
      ...parts.flatMap((part, rank) => (part ? `${labels[rank]}: ${number(part)}` : [])),
    ].join("\n");
    return h(
      "span",
      { "data-tip": tip },
      parts.map((part, rank) =>
        h("span", { class: colour(rank), style: { height: `${(100 * part) / top}%` } }),
      ),
    );
  };
  const every = Math.ceil(count / 7);
  const ticks = days.map(
    (_, i) =>
      i % every === 0 && h("span", { style: { left: `${(100 * (i + 0.5)) / count}%` } }, dateOf(i)),
  );
  return h(
    "figure.chart",
    h("figcaption", legend(...labels.map((label, rank) => [colour(rank), label]))),
    h(
      "div.plot",
      { role: "img", "aria-label": `${MEASURES[measure]} by day` },
      frame(Math.max(...days.map((parts) => sum(parts))), "", (top) =>
        h("div.bars", days.map(column(top))),
      ),
    ),
    h("div.time-axis", ticks),
  );
}

function breakdown(rows, total, measure, group, currency) {
  const most = Math.max(...rows.map((row) => row[measure]));
  const closer = (row) => here({ queue: row.queue, by: group === "team" ? "queue" : "user" });
  const share = (row) =>
    h(
      "span.progress",
      meter(most, [colour(rows.indexOf(row)), row[measure]]),
      h("span", percent(row[measure] / (total[measure] || 1))),
    );
  const columns = [
    [
      GROUPS[group],
      (row) => (row.queue ? h("a.name", { href: closer(row) }, row.queue) : userLink(row.user)),
      "clipped",
    ],
    ["Share", share, "fill wide"],
    ["Jobs", (row) => number(row.jobs), "number"],
    total.gpu_hours > 0 && ["GPU hours", (row) => number(row.gpu_hours), "number"],
    total.gpu_hours > 0 && ["GPUs in use", (row) => percent(row.gpu_used), "number wide"],
    ["CPU hours", (row) => number(row.cpu_hours), "number"],
    ["CPUs in use", (row) => percent(row.cpu_used), "number wide"],
    total.cost != null && ["Cost", (row) => money(row.cost, currency), "number"],
  ];
  return table(columns, rows, (row) => ({ class: row.queue && "leads" }));
}
