// @ts-check
// The jobs that hold GPUs and do not use them.

import { h } from "../../lib/dom.js";
import { number } from "../../lib/format.js";
import { dispensable, live } from "../../lib/live.js";
import { jobLink, runTime } from "../../parts/job-table.js";
import { card, empty, loaded, table } from "../../parts/layout.js";
import { nodeLink, queueLink, userLink } from "../../parts/mentions.js";

/** @typedef {{job: {id: string, user: string, queue: string}, gpus: number, nodes: string[]}} Idle */

const MOST_NODES = 3;

export const idleFeed = () => dispensable(live("/idle-gpus", 10));

/** @type {[string, (row: Idle) => unknown, string][]} */
const COLUMNS = [
  ["Job", ({ job }) => jobLink(job), "main"],
  ["Idle GPUs", ({ gpus }) => number(gpus), "number"],
  ["User", ({ job }) => userLink(job.user), "clipped"],
  ["Queue", ({ job }) => queueLink(job.queue), "wide clipped"],
  [
    "Nodes",
    ({ nodes }) => [
      nodes.slice(0, MOST_NODES).map((node, i) => [i > 0 && ", ", nodeLink(node)]),
      nodes.length > MOST_NODES && ` and ${nodes.length - MOST_NODES} more`,
    ],
    "wide",
  ],
  ["Ran for", ({ job }) => runTime(job), "number wide"],
];

export const idleJobs = () =>
  card(
    "Jobs that hold idle GPUs",
    null,
    loaded(idleFeed(), (/** @type {Idle[]} */ rows) =>
      rows.length
        ? h("div.bounded", table(COLUMNS, rows))
        : empty("None", "No job that you may see holds a GPU that is under 5% busy."),
    ),
  );
