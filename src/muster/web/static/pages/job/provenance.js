// @ts-check
// How a job was made, and where its files are.

import { to } from "../../lib/address.js";
import { path } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { live } from "../../lib/live.js";
import { card, facts } from "../../parts/layout.js";

/**
 * @typedef {{id: string, state: string,
 *   spec: {roles?: Record<string, {command?: string | string[]}>}}} Job
 */

const LONGEST_COMMAND = 500;

/** @type {(text: string | null | undefined) => unknown} */
const code = (text) => text && h("code", text);

/** @type {(word: string) => string} */
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : JSON.stringify(word));

/** @param {Job} job */
export function provenance(job) {
  const address = path`/jobs/${job.id}/provenance`;
  const made = live(address, 10, `provenance ${job.id} ${job.state}`).data;
  if (!made) return null;
  const commands = Object.values(job.spec.roles ?? {}).map(({ command = "" }) =>
    Array.isArray(command) ? command.map(quoted).join(" ") : command,
  );
  const command = [...new Set(commands)].filter(Boolean).join("; ");
  const tree = made.dirty == null ? "not known to be clean" : made.dirty ? "dirty" : "clean";
  const packages = Object.entries(made.packages).map((pair) => pair.join("=="));
  const isCluster = made.backend && made.backend !== "local";
  const known = [
    ["Command", code(command.slice(0, LONGEST_COMMAND) + (command[LONGEST_COMMAND] ? "…" : ""))],
    ["Folder", code(made.directory)],
    ["Commit", made.commit && [code(made.commit.slice(0, 12)), ` (${tree})`]],
    ["Code", code(made.code)],
    ["Python", made.python],
    ["Image", code(made.image)],
    ["Cluster", isCluster && h("a", { href: to("/clusters") }, made.backend)],
    ["Saved in", code(made.checkpoint_store ?? made.checkpoints)],
    ...Object.entries(made.outputs).map(([name, location]) => [`Output ${name}`, code(location)]),
  ];
  return (
    known.some(([, value]) => value) &&
    card(
      "Provenance",
      null,
      facts(...known),
      packages.length > 0 &&
        h(
          "details.padded",
          h("summary", counted(packages.length, "package")),
          h("pre", packages.join("\n")),
        ),
    )
  );
}
