// A job's output as it comes, with search.

import { query } from "../../lib/address.js";
import { download, path, withQuery } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { change, kept, memo } from "../../lib/drawing.js";
import { counted, number, sentence } from "../../lib/format.js";
import { live } from "../../lib/live.js";
import { plain, runsOf } from "../../lib/terminal.js";
import { MOST_LINES, Transcript } from "../../lib/transcript.js";
import { menu, search, toolbar } from "../../parts/controls.js";
import { icon } from "../../parts/icons.js";
import { empty } from "../../parts/layout.js";
import { told } from "../../parts/mentions.js";
import { act } from "../../parts/overlays.js";

const ROW = 20; // pixels, as in the style sheet
const ROWS = 160; // that are in the page at one time
const FIRST_LINES = 5000; // of all tasks together
const ALL_TASKS_UP_TO = 32;

export const styled = (line) =>
  runsOf(line).map(({ text, style }) => h("span", { class: style }, text));

export function logsTab(job) {
  const names = [...new Set([...job.tasks, ...job.earlier_attempts].map((task) => task.name))];
  const many = names.length > ALL_TASKS_UP_TO;
  const { q = "", attempt, depth, task = many ? names[0] : "" } = query();
  const one = task && task !== "*";
  const sources = one ? 1 : job.members?.total || names.length || 1;
  const name = `log ${job.id} ${task} ${attempt} ${depth}`;
  const tail = Math.ceil((depth ? MOST_LINES : FIRST_LINES) / (job.members?.total || 1));
  const selected = { task: one ? task : null, attempt };
  const log = kept(name, () => new Transcript(job.id, { ...selected, tail, share_tail: true }));
  const whole = path`/jobs/${job.id}/log`;
  const matches = withQuery(`${whole}/matches`, { ...selected, text: q });
  const found = q && live(matches, job.finished_at ? Infinity : 3, `matches ${name} ${job.state}`);
  const lines = memo("matching lines", [log, log.version, q, found.data], () =>
    q
      ? (found.data?.matches ?? []).map((line, i) => ({
          ...line,
          number: i,
          text: plain(line.text),
        }))
      : [...log.lines],
  );

  const attempts = [
    ...new Set([...job.earlier_attempts, ...job.tasks].map((each) => each.attempt).filter(Boolean)),
  ];
  const status = q
    ? found.data && searched(found.data)
    : `${counted(lines.length, "line")}${log.cut ? ". Earlier ones are left out; Search and Save cover them" : ""}`;
  const save = () => act(() => download(withQuery(whole, selected), `${job.name}.log`));
  return [
    toolbar(
      search("Search the log", "q"),
      names.length > 1 &&
        menu(
          "Task",
          "task",
          [[many ? "*" : "", "All tasks"], ...names.map((each) => [each, each])],
          task,
        ),
      attempts.length > 1 &&
        menu("Attempt", "attempt", [
          ["", "All attempts"],
          ...attempts.map((n) => [`${n}`, `Attempt ${n}`]),
        ]),
      menu("How much", "depth", [
        ["", `Last ${number(FIRST_LINES)} lines`],
        ["more", `Last ${number(MOST_LINES)} lines`],
      ]),
      h(
        "span.muted.push",
        { role: q && "status" },
        !log.ended && !log.error && h("span.pulse"),
        status,
      ),
      h("button", { onclick: save, disabled: !job.started_at }, icon("download"), "Save"),
    ),
    lines.length
      ? viewer(
          kept(`view ${name} ${q}`, () => ({ following: true, first: 0 })),
          lines,
          q,
          sources > 1 || attempts.length > 1,
        )
      : nothing(job, found || log, q),
  ];
}

function searched({ matches, count, lines, is_partial }) {
  const where = `${is_partial ? "the first " : ""}${counted(lines, "line")}`;
  const shown = matches.length < count ? `. The first ${number(matches.length)} are shown` : "";
  return `${counted(count, "match", "matches")} in ${where}${shown}`;
}

function nothing(job, log, q) {
  if (!job.started_at && job.reason)
    return h("section.card", empty("It has not started", told(job.reason)));
  if (log.loading) return h("div.placeholder");
  if (log.error)
    return h("section.card", empty("The log could not be read", sentence(log.error.message)));
  const [title, help] = q
    ? ["No line matches", `None has “${q}”.`]
    : ["No output", log.ended ? "It printed nothing." : "Lines show here as they are written."];
  return h("section.card", empty(title, help));
}

/** Only the rows near the view are in the page. It follows the end until the reader scrolls away. */
function viewer(view, lines, q, labelled) {
  const first = Math.max(Math.min(view.following ? Infinity : view.first, lines.length - ROWS), 0);
  const onscroll = ({ target: { scrollTop, scrollHeight, clientHeight } }) => {
    const following = scrollHeight - scrollTop - clientHeight < ROW;
    const wanted = Math.floor(scrollTop / ROW / 20) * 20 - 40;
    if (following !== view.following || wanted !== view.first)
      change(view, { following, first: wanted });
  };
  const drawn = (element) => view.following && (element.scrollTop = element.scrollHeight);
  const shown = lines.slice(first, first + ROWS);
  const label = ({ task, attempt }) => (attempt > 1 ? `${task} #${attempt}` : task);
  const row = (line) =>
    h(
      "div",
      { key: line.number },
      labelled && h("span.source", label(line)),
      q
        ? marked(line.text, q)
        : line.runs.map(({ text, style }) => h("span", { class: style }, text)),
    );
  const style = {
    height: `${lines.length * ROW}px`,
    "padding-top": `${first * ROW}px`,
    "--source": `${Math.max(...shown.map((line) => label(line).length))}ch`,
  };
  return h(
    "div.log",
    h(
      "div.output",
      { onscroll, drawn, tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Output" },
      h("div", { style }, shown.map(row)),
    ),
    !view.following &&
      h("button", { onclick: () => change(view, { following: true }) }, "Go to the end"),
  );
}

function marked(text, q) {
  const pattern = new RegExp(`(${q.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
  return text.split(pattern).map((part, i) => (i % 2 ? h("mark", part) : part));
}
