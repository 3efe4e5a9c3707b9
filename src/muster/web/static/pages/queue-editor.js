// Edits the queue file. A change is applied only after its forecast has been asked for.

import { go, to } from "../lib/address.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { saveDraft, savedDraft } from "../lib/drafts.js";
import { change, kept } from "../lib/drawing.js";
import { clock, counted, duration, number, seconds, sentence } from "../lib/format.js";
import { isAdmin, me } from "../lib/identity.js";
import { live } from "../lib/live.js";
import { choice, chosen } from "../parts/controls.js";
import { editor, problemsOf } from "../parts/editor.js";
import { callout, card, empty, heading, loaded, table } from "../parts/layout.js";
import { queueLink, userLink } from "../parts/mentions.js";
import { ask, notify } from "../parts/overlays.js";

const DRAFT = "queues";
const PERIODS = { "1d": "Day", "7d": "Week", "30d": "30 days" };
const VERDICTS = { gains: ["good", "Gains"], loses: ["bad", "Loses"], same: ["over", "Same"] };

export function queueEditorPage() {
  const file = live("/queues/file");
  if (!me()) return h("div.placeholder");
  const { user } = me();
  const draft = kept("queue draft", () => ({
    text: null,
    problems: [],
    ...savedDraft(user, DRAFT),
  }));
  // A draft keeps the version that it began from, so that it overwrites no later one.
  const edit = (text) => {
    change(draft, { text, version: draft.version ?? file.data.version });
    saveDraft(user, DRAFT, { text, version: draft.version });
  };
  const discard = () => {
    saveDraft(user, DRAFT, null);
    change(draft, { text: null, version: null, problems: [] });
    file.refresh();
  };
  const period = chosen("period", PERIODS, "7d");
  const days = parseInt(period);
  const text = draft.text ?? file.data?.text;
  const tried = draft.tried?.text === text && draft.tried?.days === days ? draft.tried : null;

  const foresee = async () => {
    change(draft, { busy: true, problems: [], tried: null });
    try {
      const forecast = await call("POST", "/queues/file/forecast", { body: { text, days } });
      change(draft, { busy: false, tried: { text, days, forecast } });
    } catch (error) {
      change(draft, { busy: false, problems: problemsOf(error) });
    }
  };
  const actions = isAdmin() && [
    draft.text != null && h("button.link", { onclick: discard }, "Discard the draft"),
    h(
      "button",
      { class: !tried && "primary", disabled: draft.busy || !file.data, onclick: foresee },
      "Forecast",
    ),
    h(
      "button",
      {
        class: tried && "primary",
        disabled: !tried,
        title: !tried && "See the forecast first",
        onclick: () => apply(tried, draft.version ?? file.data.version, discard),
      },
      "Apply",
    ),
  ];
  const source = () =>
    editor("Queue file", {
      text,
      problems: draft.problems,
      readonly: !isAdmin(),
      onchange: edit,
    });
  const outlook = card(
    "Who gains and who loses",
    choice("History to replay", "period", PERIODS, period),
    draft.busy ? working() : result(tried),
  );
  return [
    heading("Queue file", { above: h("a", { href: to("/queues") }, "Queues"), actions }),
    loaded(file, () => (isAdmin() ? h("div.split.even", source(), outlook) : source())),
  ];
}

function apply({ text, forecast }, version, onApplied) {
  const losers =
    forecast?.queues.filter((each) => each.verdict === "loses").map((each) => each.name) ?? [];
  ask({
    title: "Apply this queue file?",
    content: [
      h("p", `It changes: ${forecast.changes}.`),
      lostAccess(forecast.access),
      losers.length > 0 &&
        h(
          "p",
          `By the forecast, these lose: ${losers.slice(0, 10).join(", ")}${losers.length > 10 ? " and more" : ""}.`,
        ),
      h("p.muted", "Running jobs go on, unless a guarantee now calls their room back."),
    ],
    confirm: "Apply the file",
    success: () => "The queue file is in force.",
    action: async () => {
      const { warnings } = await call("PUT", "/queues/file", { body: { text, version } });
      for (const warning of warnings) notify(sentence(warning), "waiting");
      onApplied();
      go(to("/queues"));
    },
  });
}

function lostAccess(losses) {
  const item = ({ user, group, queue, before, after }) =>
    h(
      "li",
      user ? userLink(user) : `The group ${group}`,
      ` is no longer ${before === "admin" ? "an" : "a"} ${before} of `,
      queue ? queueLink(queue) : "the whole server",
      after === "none" ? "." : `, only a ${after}.`,
    );
  return losses.length > 0 && callout("bad", "Who loses access", h("ul.bounded", losses.map(item)));
}

const working = () =>
  h(
    "div",
    { role: "status" },
    empty(
      [h("span.pulse"), "Replaying"],
      "The real scheduler is running your jobs twice, on a virtual clock.",
    ),
  );

function result(tried) {
  if (!tried)
    return empty(
      "No forecast yet",
      "Edit the file and choose Forecast. Recent jobs are replayed under the file in force and under yours. Nothing changes until you apply it.",
    );
  const { changes, warnings, access, problem, jobs, since, queues, users, notes } = tried.forecast;
  return [
    h(
      "div.padded.stack",
      h("p", h("b", "Changes: "), changes),
      lostAccess(access),
      warnings.map((warning) => callout("waiting", sentence(warning))),
    ),
    jobs
      ? [effects("Queue", queues, queueLink), effects("User", users, userLink)]
      : problem
        ? empty("No replay could be made", sentence(problem))
        : empty("Nothing to replay", "No job was submitted in this time. The file is valid."),
    jobs > 0 &&
      h(
        "p.padded.muted",
        `From ${counted(jobs, "job")} since ${clock(seconds(since))}. Delay is the mean time that a job waits or spends on lost work. ${sentence(notes.join("; "))}.`,
      ),
  ];
}

function effects(title, changes, link) {
  const verdict = ({ verdict }) =>
    h(`span.badge.tone-${VERDICTS[verdict][0]}`, VERDICTS[verdict][1]);
  const stranded = ({ unstarted_after: after, unstarted_before: before }) =>
    after !== before &&
    h(
      "div.reason",
      `${counted(Math.abs(after - before), after > before ? "more job" : "fewer job")} would not start`,
    );
  const columns = [
    [title, (each) => [link(each.name), stranded(each)], "main"],
    ["Verdict", verdict],
    ["Jobs", (each) => number(each.jobs), "number wide"],
    ["Delay now", (each) => duration(each.delay_before), "number"],
    ["After", (each) => duration(each.delay_after), "number"],
  ];
  return table(columns, changes);
}
