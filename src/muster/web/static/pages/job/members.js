// The members of an array, a workflow or a schedule.

import { query } from "../../lib/address.js";
import { withQuery } from "../../lib/api.js";
import { live } from "../../lib/live.js";
import { choice, chosen, search, toolbar } from "../../parts/controls.js";
import { jobTable, pager, STATE_FILTERS, statesFor } from "../../parts/job-table.js";
import { card, empty, loaded } from "../../parts/layout.js";
import { selection } from "../../parts/selection.js";
import { graph } from "./graph.js";

const PAGE = 25;
const MOST_IN_A_WORKFLOW = 1000;

export function members(job) {
  const { q, cursor } = query();
  const filter = {
    of: job.id,
    state: statesFor(chosen("state", STATE_FILTERS)),
    search: q?.trim(),
  };
  const page = live(withQuery("/jobs", { ...filter, cursor, limit: PAGE }), 3, `members ${job.id}`);
  const all =
    job.kind === "workflow" &&
    live(withQuery("/jobs", { of: job.id, limit: MOST_IN_A_WORKFLOW }), 3);
  const none = empty("None to show", "A member is made when its turn comes.");
  return [
    all &&
      card(
        "Graph",
        null,
        loaded(all, ({ jobs }) => graph(job.spec.jobs, jobs)),
      ),
    card(
      job.kind === "schedule" ? "Runs" : "Members",
      toolbar(search("Find a member", "q"), choice("State", "state", STATE_FILTERS)),
      loaded(page, (found) =>
        found.jobs.length ? jobTable(found.jobs, { selected: selection(filter, found) }) : none,
      ),
    ),
    page.data && pager(page.data),
  ];
}
