// Calls the REST API, and keeps track of whether the server answers and knows us.

import { dropDrafts } from "./drafts.js";
import { change } from "./drawing.js";

const SESSION = "muster.session"; // the half of the token that is not in the cookie
const PATIENCE = 30_000;

export const connection = { lostAt: null, signedOut: !localStorage.getItem(SESSION) };

export class ApiError extends Error {
  constructor(status, { message, problems = [] }) {
    super(message);
    this.status = status; // 0 if there was no reply
    this.problems = problems;
  }

  get passes() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

/** Joins the parts as a path with each value escaped: path`/jobs/${id}`. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** Leaves out what is empty, and repeats the name for each item of a list. */
export function withQuery(address, query) {
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    [value].flat().map((v) => [name, v]),
  );
  const search = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
  return search.size ? `${address}?${search}` : address;
}

export async function send(method, address, { body, headers, signal } = {}) {
  let response;
  try {
    response = await fetch(`/v1${address}`, {
      method,
      signal,
      body: body && JSON.stringify(body),
      headers: {
        "Muster-Session": localStorage.getItem(SESSION) ?? "",
        ...(body && { "Content-Type": "application/json" }),
        ...headers,
      },
    });
  } catch (error) {
    throw error.name === "AbortError"
      ? error
      : new ApiError(0, { message: "the server does not answer" });
  }
  if (response.ok) return response;
  if (response.status === 401 && !headers?.Authorization) endSession({ expired: true });
  const fallback = { message: `the server answered with ${response.status}` };
  throw new ApiError(response.status, {
    ...fallback,
    ...(await response.json().catch(() => null)),
  });
}

export async function call(method, address, options) {
  const response = await send(method, address, options);
  return response.status === 204 ? null : response.json();
}

/** A reading that gives up on a server that has stopped without hanging up. */
export async function read(address, signal) {
  try {
    const limited = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE)]);
    return await (await send("GET", address, { signal: limited })).text();
  } catch (error) {
    throw error instanceof ApiError
      ? error
      : new ApiError(0, { message: "the server does not answer" });
  }
}

export async function download(address, name) {
  save(await (await send("GET", address)).blob(), name);
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const freshKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export async function signOut() {
  await call("DELETE", "/session");
  localStorage.removeItem(SESSION);
  dropDrafts();
  endSession({ expired: false });
}

function endSession({ expired }) {
  if (connection.signedOut) return;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  change(connection, { signedOut: true, expired });
}
