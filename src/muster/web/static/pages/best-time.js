// Load and expected wait by hour of the week.

import { query } from "../lib/address.js";
import { withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, dayOf, duration, NOUNS, percent, relative, seconds } from "../lib/format.js";
import { live } from "../lib/live.js";
import { choice, queueMenu } from "../parts/controls.js";
import { moveInGrid } from "../parts/keys.js";
import { card, empty, figures, heading, loaded } from "../parts/layout.js";

const DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

const twoDigits = (hour) => String(hour).padStart(2, "0");
const nameOf = ({ day, hour }) => `${DAYS[day]} ${twoDigits(hour)}:00`;

function outlook({ load, wait }) {
  const waiting =
    wait == null
      ? "too few jobs to tell the wait"
      : wait < 1
        ? "no wait"
        : `a wait of ${duration(wait)}`;
  return `${percent(load)} taken · ${waiting}`;
}

export function bestTimePage() {
  const { queue, resource } = query();
  const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const week = live(withQuery("/best-time", { queue, resource, timezone }), 300, "week");
  const actions = [queueMenu(), choice("Resource", "resource", NOUNS, week.data?.resource)];
  const nothing = h(
    "section.card",
    empty("No history yet", "It builds up as jobs run. After a week, every hour has a figure."),
  );
  return [
    heading("Best time to run", { actions }),
    loaded(week, (data) => (data.since ? draw(data) : nothing)),
  ];
}

function draw(week) {
  const hourOf = ({ day, hour }) => week.hours[day * 24 + hour];
  const advice = (label, time) => {
    const start = time && seconds(time.next_at);
    return (
      time && [
        `${label}, ${start > seconds() + 5 ? relative(start) : "now"}`,
        nameOf(time),
        outlook(hourOf(time)),
      ]
    );
  };
  const longest = Math.max(60, ...week.hours.map((hour) => hour.wait));
  const wait = ({ wait }) =>
    wait == null
      ? null
      : [Math.sqrt(wait / longest), wait < 1 ? "0" : duration(wait).split(" ")[0]];
  const load = ({ load }) => (load == null ? null : [load ** 1.5, Math.round(load * 100)]);
  const now = week.hours[week.now];
  return [
    figures(
      ["This hour, as a rule", nameOf(now), outlook(now)],
      !week.best.length && ["Best time", "Too little history", "It takes a week of jobs"],
      advice("Best within a day", week.best_soon),
      advice("Best of the week", week.best[0]),
      advice("Also good", week.best[1]),
    ),
    card(
      "Expected wait",
      h("span.muted", `The mean time to a first start${week.queue && `, in ${week.queue}`}`),
      grid(week, "waits", wait),
    ),
    card(
      `${NOUNS[week.resource]} taken`,
      h("span.muted", "In per cent of all clusters"),
      grid(week, "loads", load),
    ),
    h(
      "p.muted",
      `From ${counted(week.jobs, "job")} since ${dayOf(seconds(week.since))}, in ${week.timezone} time. The outlined hour is this one. A large job waits longer than the mean; once it is queued, its page says when it should start.`,
    ),
  ];
}

/** `show` gives an hour's strength, from 0 to 1, and its text. */
function grid(week, kind, show) {
  const cell = (hour, position) => {
    const [strength, text] = show(hour) ?? [];
    const within =
      hour.long_wait == null
        ? ""
        : `\n9 in 10 of ${counted(hour.jobs, "job")} start within ${duration(hour.long_wait)}`;
    const tip = `${nameOf(hour)}\n${outlook(hour)}${within}`;
    const looks = {
      class: strength == null ? "unknown" : strength > 0.62 && "strong",
      style: { "--strength": strength ?? 0 },
    };
    const isNow = position === week.now;
    const own = h(
      "span.hour",
      {
        ...looks,
        role: "img",
        "aria-label": tip,
        "data-tip": tip,
        "aria-current": isNow,
        tabindex: isNow ? 0 : -1,
      },
      [text],
    );
    return hour.hour ? own : [h("b", DAYS[hour.day].slice(0, 3)), own];
  };
  const hours = week.hours.slice(0, 24).map(({ hour }) => h("span.muted", twoDigits(hour)));
  return h(
    "div.scroller",
    h("div.week", { class: kind, onkeydown: moveInGrid }, h("span"), hours, week.hours.map(cell)),
  );
}
