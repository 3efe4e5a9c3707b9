// What lies over the page: a question, a passing notice, and a tip beside the pointer.

import { h, render } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { refreshAll } from "../lib/live.js";

const NOTICE_FOR = 6000;

function layer(tag, attributes) {
  return document.body.appendChild(Object.assign(document.createElement(tag), attributes));
}

const notices = layer("div", { className: "notices", role: "status" });
const tip = layer("div", { className: "tip", hidden: true });

export function notify(text, tone = "good") {
  const notice = Object.assign(document.createElement("p"), {
    className: `tone-${tone}`,
    textContent: text,
  });
  notices.append(notice);
  setTimeout(() => notice.remove(), NOTICE_FOR);
}

/** Does something that needs no question, and tells what `success` makes of the reply. */
export async function act(action, success) {
  try {
    const reply = await action();
    if (success) notify(success(reply));
  } catch (error) {
    notify(sentence(error.message), "bad");
  }
  refreshAll();
}

/** A dialog. `action` gets its form's fields; while it fails, the dialog stays with the reason. */
export function ask({ title, content, confirm, danger, action, success }) {
  const dialog = layer("dialog", { ariaLabel: title, onclose: () => dialog.remove() });
  const onsubmit = async (event) => {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(event.target));
    draw({ busy: true });
    try {
      const reply = await action(fields);
      dialog.close();
      if (success) notify(success(reply));
      refreshAll();
    } catch (error) {
      draw({
        problem: sentence(error.problems?.map((p) => p.message).join("; ") || error.message),
      });
    }
  };
  const draw = ({ busy, problem }) => {
    const back = h(
      "button",
      { type: "button", onclick: () => dialog.close() },
      action ? "Go back" : "Close",
    );
    const forward =
      action && h("button", { class: danger ? "danger" : "primary", disabled: busy }, confirm);
    const alert = problem && h("p.problem", { role: "alert" }, problem);
    render(
      dialog,
      h("form", { onsubmit }, h("h2", title), content, alert, h("footer", back, forward)),
    );
  };
  draw({});
  dialog.showModal();
}

export function showTip({ clientX, clientY }, ...content) {
  render(tip, content);
  tip.hidden = false;
  const below = clientY + 18 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(Math.min(clientX + 12, innerWidth - tip.offsetWidth - 20), 4)}px`;
  tip.style.top = `${below ? clientY + 18 : clientY - tip.offsetHeight - 10}px`;
}

const hideTip = () => (tip.hidden = true);

// In the capturing phase, so that a handler of the element may show another at once.
document.addEventListener(
  "pointermove",
  (event) => {
    const text = event.target.closest?.("[data-tip]")?.dataset.tip;
    if (text) showTip(event, text);
    else hideTip();
  },
  true,
);
for (const kind of ["scroll", "click", "keydown"]) document.addEventListener(kind, hideTip, true);
