// Buttons for a job's own web pages, and for a TensorBoard or a Spark history server that shows it.

import { call, path, withQuery } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { me, owns } from "../../lib/identity.js";
import { live } from "../../lib/live.js";
import { icon } from "../../parts/icons.js";
import { act } from "../../parts/overlays.js";

const TITLES = {
  spark: "Spark UI",
  "spark-history": "Spark history",
  flink: "Flink UI",
  ray: "Ray dashboard",
};

export function links(job) {
  if (!owns(job)) return [];
  const lenders = (board) => Object.values(board.spec.checkpoints_of ?? {});
  const boards = running("tensorboard").filter(
    (board) =>
      job.started_at &&
      lenders(board).some((id) => `${id}-`.startsWith(`${job.id}-`) || id === "*"),
  );
  const histories = job.spec.framework === "spark" ? running("spark-history") : [];
  const others = [boards[0], histories[0]].filter((other) => other && other.id !== job.id);
  return [job, ...others]
    .filter((each) => each.state === "running" && each.spec.links)
    .flatMap(buttons);
}

function running(name) {
  const found =
    live(withQuery("/jobs", { name, state: "running", user: me().user, limit: 5 }), 15).data
      ?.jobs ?? [];
  return found.map(({ id }) => live(path`/jobs/${id}`, 15, `companion ${id}`).data).filter(Boolean);
}

function buttons(job) {
  return (live(path`/jobs/${job.id}/links`, 3).data ?? []).map(({ name, ready }) => {
    const attributes = {
      key: `${job.id} ${name}`,
      disabled: !ready,
      title: !ready && "It does not answer yet",
    };
    return h(
      "button",
      { ...attributes, onclick: () => open(job, name) },
      icon("out"),
      title(job, name),
    );
  });
}

function title({ name: jobName, spec }, name) {
  if (spec.links[name].app === "jupyter") return "Notebook";
  if (jobName === "tensorboard") return "TensorBoard";
  return (["ui", "dashboard"].includes(name) && TITLES[spec.framework]) || name;
}

/** The tab is opened at once, since a browser allows that only during the click. */
function open(job, name) {
  const tab = window.open();
  act(async () => {
    try {
      const { url } = await call("POST", path`/jobs/${job.id}/links/${name}/tickets`);
      Object.assign(tab, { opener: null, location: url });
    } catch (error) {
      tab?.close();
      throw error;
    }
  });
}
