// The form for a job of one role, whose fields are those of a job file.

import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { live } from "../lib/live.js";
import { problemList } from "../parts/editor.js";

const FRAMEWORKS = ["pytorch", "tensorflow", "jax", "mpi", "ray", "spark", "flink", "xgboost"];

// By its place in the job file: a field's label, its placeholder and its width.
const FIELDS = {
  command: ["Command", "python train.py --epochs 3", "whole"],
  name: ["Name", "job", "half"],
  queue: ["Queue", "Your own", "half"],
  replicas: ["Tasks", "1, or such as 2-4"],
  "resources.gpu": ["GPUs per task", "0"],
  "resources.cpu": ["CPUs per task", "1"],
  "resources.memory": ["Memory per task", "Such as 8Gi"],
  framework: ["Framework", "None"],
  timeout: ["Timeout", "Such as 2h"],
  retries: ["Retries", "0"],
  priority: ["Priority", "0"],
  image: ["Image", "For Kubernetes, such as python:3.12", "whole"],
  env: ["Variables", "NAME=value, one on each line", "whole"],
};

export function form(values, problems, warnings, edit) {
  const nameOf = ({ path }) =>
    Object.keys(FIELDS).find((name) => `${path.join(".")}.`.startsWith(`${name}.`));
  const queues = live("/queues", 30).data?.map((queue) => queue.name) ?? [];
  const leaves = queues.filter((name, i) => !queues[i + 1]?.startsWith(`${name}.`));
  const list = (name, options) =>
    h(
      "datalist",
      { id: `options-${name}` },
      options.map((value) => h("option", { value })),
    );
  const fields = Object.entries(FIELDS).map(([name, looks]) => {
    const own = problems.filter((problem) => nameOf(problem) === name);
    return field(name, looks, values[name] ?? "", own, (value) =>
      edit({ values: { ...values, [name]: value } }),
    );
  });
  const others = problems
    .filter((problem) => !nameOf(problem))
    .map((problem) => ({ ...problem, line: null }));
  return h(
    "div",
    { key: "form" },
    h("div.fields", fields),
    list("queue", leaves),
    list("framework", FRAMEWORKS),
    problemList(others),
    problemList(warnings ?? [], "waiting"),
  );
}

export function field(name, [label, placeholder, width], value, problems, onchange) {
  const long = name === "command" || name === "env";
  const input = h(long ? "textarea" : "input", {
    id: `field-${name}`,
    list: (name === "queue" || name === "framework") && `options-${name}`,
    rows: long && 2,
    value,
    placeholder,
    spellcheck: "false",
    autocomplete: "off",
    "aria-invalid": problems.length > 0,
    "aria-describedby": `problem-${name}`,
    oninput: (event) => onchange(event.target.value),
  });
  const messages = h(
    "span.problem",
    { id: `problem-${name}` },
    problems.map((problem) => sentence(problem.message)).join(". "),
  );
  return h(
    "div.field",
    { class: width },
    h("label", { for: `field-${name}` }, label),
    input,
    messages,
  );
}

export function jobOf(values) {
  const job = { command: "" };
  for (const [name, value] of Object.entries(values)) {
    const [first, second] = name.split(".");
    if (!value.trim()) continue;
    if (second) (job[first] ??= {})[second] = value.trim();
    else job[first] = name === "env" ? variables(value) : value.trim();
  }
  return job;
}

function variables(text) {
  const lines = text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
  return Object.fromEntries(
    lines.map((line) =>
      line
        .match(/^([^=]*?)\s*(?:=\s*(.*))?$/)
        .slice(1)
        .map((part) => part?.replace(/^"([^"]*)"$|^'([^']*)'$/, "$1$2") ?? null),
    ),
  );
}
