// One job: its heading and its tabs.

import { toJob } from "../../lib/address.js";
import { path } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { kept } from "../../lib/drawing.js";
import { live } from "../../lib/live.js";
import { editor } from "../../parts/editor.js";
import { isFinished, shownState } from "../../parts/job-table.js";
import { badge, heading, loaded } from "../../parts/layout.js";
import { lastList } from "../jobs.js";
import { actions } from "./actions.js";
import { links } from "./links.js";
import { logsTab } from "./logs.js";
import { overviewTab } from "./overview.js";
import { usageTab } from "./usage.js";

const TABS = new Map([
  ["", ["Overview", overviewTab]],
  ["logs", ["Logs", logsTab]],
  ["usage", ["Usage", usageTab]],
  ["file", ["File", fileTab]],
]);

export function jobPage(id, tab = "") {
  const seen = kept(`job ${id}`);
  const status = live(path`/jobs/${id}`, seen.finished ? 30 : 2);
  const job = status.data;
  const all = h("a", { href: lastList() }, "Jobs");
  if (!job) return [heading(id, { above: all }), loaded(status)];

  seen.finished = isFinished(job);
  const offered = [...TABS].filter(([name]) => name !== "usage" || !job.members);
  const [current, [, view]] = offered.find(([name]) => name === tab) ?? offered[0];
  const tabs = offered.map(([name, [title]]) =>
    h("a", { href: toJob(job.id, name), "aria-current": name === current && "page" }, title),
  );
  return [
    heading(job.name, {
      above: [
        all,
        job.member_of && h("a", { href: toJob(job.member_of) }, job.member_of),
        h("code", job.id),
      ],
      beside: [badge(shownState(job)), job.kind !== "job" && h("span.tag", job.kind)],
      actions: [links(job), actions(job)],
    }),
    h("nav.tabs", { "aria-label": "Parts of the job" }, tabs),
    h("div.stack", { key: `${job.id} ${current}` }, view(job)),
  ];
}

function fileTab(job) {
  return loaded(live(path`/jobs/${job.id}/file`, 30), ({ text }) =>
    editor("Job file", { text: text.trimEnd(), problems: [], readonly: true }),
  );
}
