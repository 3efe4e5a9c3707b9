// @ts-check
// Runs of whole days in the viewer's time zone.

/** @typedef {{first: Date, last: Date}} Period */

const DAY = 86_400_000;

/** @type {(date: Date, days: number) => Date} */
const later = (date, days) => new Date(date.getFullYear(), date.getMonth(), date.getDate() + days);

/** @type {(date: Date, months: number) => Date} */
const monthOf = (date, months) => new Date(date.getFullYear(), date.getMonth() + months, 1);

/** @type {(date: Date) => Date} */
const mondayOf = (date) => later(date, -((date.getDay() + 6) % 7));

/** @type {(days: number) => (today: Date) => Period} */
const before = (days) => (today) => ({ first: later(today, -days), last: later(today, -1) });

/** @type {Record<string, [string, (today: Date) => Period]>} */
export const PERIODS = {
  "14d": ["2 weeks, with today", (today) => ({ first: later(today, -13), last: today })],
  "7d": ["Last 7 whole days", before(7)],
  "30d": ["Last 30 whole days", before(30)],
  "90d": ["Last 90 whole days", before(90)],
  "365d": ["Last 365 whole days", before(365)],
  week: ["This week so far", (today) => ({ first: mondayOf(today), last: today })],
  "last-week": ["Last week", (today) => before(7)(mondayOf(today))],
  month: ["This month so far", (today) => ({ first: monthOf(today, 0), last: today })],
  "last-month": [
    "Last month",
    (today) => ({ first: monthOf(today, -1), last: later(monthOf(today, 0), -1) }),
  ],
};

/** @type {(date: Date) => string} As in 2026-03-15. */
export const isoDate = (date) =>
  new Date(Date.UTC(date.getFullYear(), date.getMonth(), date.getDate())).toJSON().slice(0, 10);

/**
 * Two dates, in either order, take the place of the named period.
 * @type {(name: string, from?: string, to?: string) => Period & {days: number}}
 */
export function periodOf(name, from, to) {
  const given = [from, to].map((text) => new Date(`${text}T00:00`)).sort((a, b) => +a - +b);
  const { first, last } = given.some((date) => Number.isNaN(+date))
    ? PERIODS[name][1](later(new Date(), 0))
    : { first: given[0], last: given[1] };
  return { first, last, days: Math.round((+last - +first) / DAY) + 1 };
}
