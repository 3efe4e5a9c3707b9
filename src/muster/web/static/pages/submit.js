// Submits a job from a form or from a file. The server alone judges it.

import { go, query, toJob } from "../lib/address.js";
import { call, freshKey, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { saveDraft, savedDraft } from "../lib/drafts.js";
import { change, kept } from "../lib/drawing.js";
import { me } from "../lib/identity.js";
import { live } from "../lib/live.js";
import { choice, chosen } from "../parts/controls.js";
import { editor, problemsOf } from "../parts/editor.js";
import { heading } from "../parts/layout.js";
import { lastList } from "./jobs.js";
import { field, form, jobOf } from "./submit-form.js";

const MODES = { form: "Form", file: "File" };
const EXAMPLE =
  "name: mnist\nreplicas: 2\nresources: {cpu: 2, memory: 8Gi}\ncommand: python train.py";

export function submitPage() {
  const { from } = query();
  if (!me()) return h("div.placeholder");
  const [{ user }, name] = [me(), `job ${from ?? ""}`];
  const blank = { values: {}, text: null, directory: null, key: freshKey(), checked: null };
  const draft = kept(`draft ${from}`, () => ({
    ...blank,
    problems: [],
    ...savedDraft(user, name),
  }));
  const original = from && live(path`/jobs/${from}/file`);
  const made = from && me().private && live(path`/jobs/${from}/provenance`);
  const folder = draft.directory ?? made?.data?.directory ?? "";
  const asFile = Boolean(from) || chosen("mode", MODES) === "file";
  const text = asFile
    ? (draft.text ?? original?.data?.text ?? fileOf(draft.values))
    : JSON.stringify(jobOf(draft.values));
  const edit = (fields) => {
    change(draft, { ...fields, key: freshKey(), checked: null });
    const { values, text, directory, key } = draft;
    saveDraft(user, name, { values, text, directory, key });
  };
  const discard = () => {
    saveDraft(user, name, null);
    change(draft, { ...blank, problems: [] });
  };

  const request = async (submitting) => {
    const body = { text, directory: folder.trim() || null };
    const warned = checked;
    change(draft, { busy: true, checked: null, problemsInFile: asFile });
    try {
      // What it would not get is shown once before it is submitted.
      const verdict =
        submitting && warned ? null : await call("POST", "/job-files/check", { body });
      if (submitting && !verdict?.warnings.length) {
        const job = await call("POST", "/job-files", {
          body,
          headers: { "Idempotency-Key": draft.key },
        });
        saveDraft(user, name, null);
        go(toJob(job.id));
      }
      change(draft, { busy: false, problems: [], checked: verdict });
    } catch (error) {
      change(draft, { busy: false, problems: problemsOf(error) });
      setTimeout(() => document.querySelector("[aria-invalid=true]")?.focus());
    }
  };
  const onsubmit = (event) => {
    event.preventDefault();
    request(true);
  };

  const checked = draft.problemsInFile === asFile && draft.checked;
  const current = draft.problemsInFile === asFile ? draft.problems : [];
  const problems = original?.error ? problemsOf(original.error) : current;
  const ofDirectory = problems.filter(
    (problem) => problem.path[0] === "directory" && !problem.line,
  );
  const ofJob = problems.filter((problem) => !ofDirectory.includes(problem));
  const directory = field(
    "directory",
    ["Folder to run in", "An empty one. Or give a path, such as ~/project", "whole"],
    folder,
    ofDirectory,
    (value) => edit({ directory: value }),
  );
  return [
    heading(from ? "Run again" : "New job", {
      above: h("a", { href: lastList() }, "Jobs"),
      beside: !from && choice("Way to describe it", "mode", MODES),
    }),
    h(
      "form.card.submit",
      { onsubmit, novalidate: true },
      asFile
        ? file(text, ofJob, checked?.warnings, edit)
        : form(draft.values, ofJob, checked?.warnings, edit),
      me()?.private && h("div.fields", directory),
      h(
        "footer",
        h(
          "button.primary",
          { disabled: draft.busy || made?.loading },
          checked?.warnings?.length ? "Submit anyway" : "Submit",
        ),
        h(
          "button",
          { type: "button", disabled: draft.busy, onclick: () => request(false) },
          "Check",
        ),
        savedDraft(user, name) &&
          h("button.link", { type: "button", onclick: discard }, "Discard the draft"),
        h("span.accepted", { role: "status" }, checked && acceptance(checked)),
      ),
    ),
  ];
}

function fileOf(values) {
  const fields = Object.entries(jobOf(values)).filter(([, value]) => value);
  return fields.map(([name, value]) => `${name}: ${JSON.stringify(value)}\n`).join("");
}

function acceptance({ format }) {
  return `This job would be accepted.${format === "Muster" ? "" : ` Its format: ${format}.`}`;
}

function file(text, problems, warnings, edit) {
  const onchange = async ({ target }) =>
    target.files[0] && edit({ text: await textOf(target.files[0]) });
  return h(
    "div",
    { key: "file" },
    h(
      "div.toolbar",
      h("span.muted", "Paste a Muster file, a Kubernetes manifest or an sbatch script."),
      h("label.button.push", "Choose a file", h("input.unseen", { type: "file", onchange })),
    ),
    editor("Job file", {
      text,
      problems,
      warnings,
      placeholder: EXAMPLE,
      onchange: (text) => edit({ text }),
    }),
  );
}

function textOf(chosenFile) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsText(chosenFile);
  });
}
