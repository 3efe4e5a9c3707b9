// The list of jobs.

import { go, here, query, to } from "../lib/address.js";
import { withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { amount, NOUNS, number, seconds } from "../lib/format.js";
import { maySubmit, me } from "../lib/identity.js";
import { dispensable, live } from "../lib/live.js";
import { choice, chosen, menu, queueMenu, search, toolbar } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { jobTable, pager, STATE_FILTERS, statesFor } from "../parts/job-table.js";
import { card, empty, figures, heading, loaded, meter } from "../parts/layout.js";
import { selection } from "../parts/selection.js";

const PAGE = 50;
const ENDED = [
  ["", "Ended or not"],
  ["1h", "Ended in the last hour"],
  ["3h", "Ended in the last 3 hours"],
  ["24h", "Ended in the last day"],
  ["168h", "Ended in the last week"],
  ["between", "Ended between…"],
];
const LAST_LIST = "muster.list";

export const lastList = () => to("/jobs") + (sessionStorage.getItem(LAST_LIST) ?? "");

function ended() {
  const { ended, since, before } = query();
  if (ended === "between")
    return {
      ended_since: seconds(since || "?") || 0,
      ended_before: seconds(before || "?") || null,
    };
  const hours = parseInt(ended);
  return { ended_since: hours > 0 ? Math.floor(seconds() / 60) * 60 - hours * 3600 : null };
}

function moment(label, name) {
  const onchange = ({ target }) => go(here({ [name]: target.value, cursor: null }));
  const value = query()[name] ?? "";
  return h("input", { type: "datetime-local", "aria-label": label, value, onchange });
}

function failing({ q = "", queue, user }) {
  const parents = (live("/failing", 5).data ?? []).filter(
    (job) =>
      (job.id === q.trim() || job.name.toLowerCase().includes(q.trim().toLowerCase())) &&
      (!queue || `${job.queue}.`.startsWith(`${queue}.`)) &&
      (!user || job.user === user),
  );
  return parents.length > 0 && card("Unfinished, with failed members", null, jobTable(parents));
}

export function jobsPage() {
  const { q, queue, user, sort, cursor, members } = query();
  sessionStorage.setItem(LAST_LIST, location.search);
  const state = statesFor(chosen("state", STATE_FILTERS));
  const filter = { search: q?.trim(), state, queue, user, members, ...ended() };
  const jobs = live(withQuery("/jobs", { ...filter, sort, cursor, limit: PAGE }), 2, "jobs");
  const filtered = Object.values(filter).some(Boolean) || cursor;
  const submit =
    maySubmit() && h("a.button.primary", { href: to("/submit") }, icon("add"), "New job");
  return [
    heading("Jobs", { actions: submit }),
    load(live("/queues/shares", 5).data?.[0]),
    toolbar(
      search("Search by name or id", "q"),
      choice("State", "state", STATE_FILTERS),
      queueMenu(),
      userMenu(),
      menu("Ended", "ended", ENDED),
      query().ended === "between" && [
        moment("Ended since", "since"),
        moment("Ended before", "before"),
      ],
      menu("Members", "members", [
        ["", "Without members"],
        ["true", "With members"],
      ]),
    ),
    state === "failed" && !cursor && failing(query()),
    h(
      "section.card",
      loaded(jobs, (page) =>
        page.jobs.length
          ? jobTable(page.jobs, { sortable: true, selected: selection(filter, page) })
          : nothing(filtered),
      ),
    ),
    jobs.data && pager(jobs.data),
  ];
}

function load(whole) {
  if (!whole) return figures(["Running", "–"], ["Waiting", "–"]);
  const taken = (resource) => {
    const [used, capacity] = [whole.used[resource], whole.guaranteed[resource]];
    const figure = [amount(resource, used), h("small", ` of ${amount(resource, capacity)}`)];
    return capacity > 0 && [NOUNS[resource], figure, meter(capacity, ["used", used])];
  };
  return figures(
    ["Running", number(whole.running)],
    ["Waiting", number(whole.waiting_jobs)],
    ...Object.keys(NOUNS).map(taken),
  );
}

function userMenu() {
  const active = dispensable(live("/queues/users", 60)).data?.map((share) => share.user) ?? [];
  const others = active.filter((user) => user !== me()?.user).sort();
  const own = me() ? [[me().user, "My jobs"]] : [];
  return menu("User", "user", [["", "All users"], ...own, ...others.map((user) => [user, user])]);
}

function nothing(filtered) {
  if (filtered) return empty("No job matches", h("a", { href: to("/jobs") }, "Clear the filters"));
  return empty(
    "No jobs yet",
    "Submit one here, or in a terminal with ",
    h("code", "muster run -- python train.py"),
    ".",
  );
}
