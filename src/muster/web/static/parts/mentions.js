// @ts-check
// Links to whatever a page mentions.

import { to, toJob } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";

/** @type {(user: string) => unknown} */
export const userLink = (user) => h("a", { href: to("/jobs", { user }) }, user);

/** @type {(queue: string) => unknown} */
export const queueLink = (queue) => h("a", { href: to("/queues", { queue }) }, queue);

/** @type {(node: string) => unknown} */
export const nodeLink = (node) => h("a", { href: to("/clusters", { node }) }, node);

const NAME = String.raw`[\w@-]+(?:\.[\w@-]+)*`;
// An id has no vowel, so it is no word. A node's name is told from a word by a digit, dot or dash.
const MENTION = new RegExp(
  [
    String.raw`(?<![\w./-])(?<job>[b-df-hjkmnp-tv-xz][b-df-hjkmnp-tv-xz2-9]{7}(?:-\d+)*)(?![\w/-])`,
    String.raw`(?<=\b[Qq]ueue )(?!(?:file|is|has|that|and|may|with)\b)(?<queue>${NAME})`,
    String.raw`(?<=\b[Nn]ode )(?=[A-Za-z]+(?:\d|[_@.-]\w))(?<node>${NAME})`,
    String.raw`(?<=\b(?:[Cc]ancelled|[Ss]uspended|[Rr]esumed|[Pp]aused|drained) by )(?<user>${NAME})`,
  ].join("|"),
  "g",
);

/** @type {(text: string) => unknown[]} A message of the server's, with its names as links. */
export function linked(text) {
  const parts = [];
  let from = 0;
  for (const found of text.matchAll(MENTION)) {
    const { job, queue, node, user } = found.groups ?? {};
    parts.push(text.slice(from, found.index));
    if (job) parts.push(h("a", { href: toJob(job) }, job));
    else parts.push(queue ? queueLink(queue) : node ? nodeLink(node) : userLink(user));
    from = found.index + found[0].length;
  }
  return [...parts, text.slice(from)];
}

/** @type {(text: string) => unknown[]} Likewise, as a sentence. */
export function told(text) {
  const [first, ...rest] = linked(text);
  return [sentence(String(first)), ...rest];
}
