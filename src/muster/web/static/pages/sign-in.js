import { call, connection, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { change, kept } from "../lib/drawing.js";
import { sentence } from "../lib/format.js";
import { brand } from "../parts/shell.js";

function start() {
  const state = {};
  fetch("/auth/options")
    .then((response) => response.json())
    .then((options) => change(state, options))
    .catch(() => change(state, { problem: "The server does not answer." }));
  return state;
}

export function signInPage() {
  const state = kept("sign-in", start);
  const next = location.pathname + location.search;
  const onsubmit = async (event) => {
    event.preventDefault();
    const headers = {
      Authorization: `Bearer ${encodeURI(event.target.elements.token.value.trim())}`,
    };
    try {
      location.assign((await call("POST", "/tickets", { body: { next }, headers })).path);
    } catch (error) {
      change(state, {
        problem: error.status === 401 ? "This token is not valid." : sentence(error.message),
      });
    }
  };
  document.title = "Sign in · Muster";
  return h(
    "main.sign-in",
    { key: "sign-in", "aria-busy": false },
    h("div.brand", brand()),
    h("h1", "Sign in"),
    connection.expired &&
      h("p", { role: "alert" }, "Your session has expired or was revoked. Your drafts are kept."),
    state.login_url &&
      h(
        "a.button.primary",
        { href: withQuery(state.login_url, { next }) },
        "Sign in with your organisation",
      ),
    h(
      "p",
      state.login_url ? "Or run " : "Run ",
      h("code", "muster open"),
      " in a terminal. It opens this page, signed in.",
    ),
    h(
      "form",
      { onsubmit },
      h(
        "label.field",
        "Or paste a token",
        h("input", { name: "token", type: "password", required: true, autocomplete: "off" }),
      ),
      h("button", "Sign in"),
    ),
    state.problem && h("p.problem", { role: "alert" }, state.problem),
  );
}
