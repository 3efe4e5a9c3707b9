// @ts-check
// What was typed and not yet sent. It outlasts a reload and the end of a session, but not Sign out.

const PREFIX = "muster.draft ";

/** @typedef {Record<string, unknown>} Fields */

/** @type {(user: string, name: string) => string} */
const keyOf = (user, name) => PREFIX + JSON.stringify([user, name]);

/** @type {(user: string, name: string) => Fields | null} */
export const savedDraft = (user, name) =>
  JSON.parse(localStorage.getItem(keyOf(user, name)) ?? "null");

/** @type {(user: string, name: string, fields: Fields | null) => void} With null, it is dropped. */
export function saveDraft(user, name, fields) {
  localStorage.removeItem(keyOf(user, name));
  try {
    if (fields) localStorage.setItem(keyOf(user, name), JSON.stringify(fields));
  } catch {
    // It is larger than the browser keeps, and stays only in the page.
  }
}

export function dropDrafts() {
  for (const key of Object.keys(localStorage))
    if (key.startsWith(PREFIX)) localStorage.removeItem(key);
}
