// Follows a job's output as lines, and resumes where it was after any break.

import { ApiError, path, send } from "./api.js";
import { redraw } from "./drawing.js";
import { bytes } from "./format.js";
import { runsOf } from "./terminal.js";

export const MOST_LINES = 50_000;
const LONGEST_LINE = 10_000;
const DRAW_EVERY = 100;
const RETRY_AFTER = 2000;
const SILENT_FOR = 35_000; // the server sends something every ten seconds

export class Transcript {
  lines = [];
  version = 0;
  loading = true;
  ended = false;
  error = null;
  cut = false; // earlier lines are left out
  #sources = new Map();
  #offsets = {};
  #count = 0;
  #timer = null;
  #stopped = false;
  #request;

  constructor(job, selection) {
    this.#follow(path`/jobs/${job}/stream`, selection);
  }

  stop() {
    this.#stopped = true;
    this.#request.abort();
  }

  async #follow(address, selection) {
    while (!this.#stopped && !this.ended) {
      this.#request = new AbortController();
      try {
        const body = { ...selection, follow: true, offsets: this.#offsets };
        const response = await send("POST", address, { body, signal: this.#request.signal });
        this.error = null;
        await this.#read(response.body);
      } catch (error) {
        if (error instanceof ApiError) this.error = error;
      }
      this.#changed();
      if (this.error && !this.error.passes) return;
      if (!this.ended) await new Promise((resume) => setTimeout(resume, RETRY_AFTER));
    }
  }

  async #read(stream) {
    const reader = stream.pipeThrough(new TextDecoderStream()).getReader();
    const request = this.#request;
    let rest = "";
    for (;;) {
      const watch = setTimeout(() => request.abort(), SILENT_FOR);
      const { value, done } = await reader.read().finally(() => clearTimeout(watch));
      if (done) return;
      const records = (rest + value).split("\n");
      rest = records.pop();
      for (const record of records.filter(Boolean)) this.#take(JSON.parse(record));
      this.#changed();
    }
  }

  #take(record) {
    if (record.type === "end") this.ended = true;
    if (record.type !== "output") return;
    const key = `${record.task}.${record.attempt}`;
    this.cut ||= !this.#sources.has(key) && record.offset > 0;
    if (!this.#sources.has(key)) this.#sources.set(key, { decoder: new TextDecoder(), open: null });
    const source = this.#sources.get(key);
    const binary = atob(record.data);
    const data = new Uint8Array(binary.length);
    for (let i = 0; i < data.length; i++) data[i] = binary.charCodeAt(i);
    this.#offsets[key] = record.offset + data.length;
    const gap = record.dropped
      ? `\n\x1b[2m[${bytes(record.dropped)} of output was not kept]\n`
      : "";
    const pieces = (gap + source.decoder.decode(data, { stream: true })).split("\n");
    for (const [i, piece] of pieces.entries()) {
      const whole = i < pieces.length - 1;
      if (piece || whole) this.#extend((source.open ??= this.#begin(record)), piece);
      if (whole) source.open = null;
    }
  }

  #begin({ task, attempt }) {
    const line = { number: ++this.#count, task, attempt, raw: "" };
    this.lines.push(line);
    return line;
  }

  #extend(line, piece) {
    const raw = line.raw + piece;
    const redrawnAt = raw.replace(/\r+$/, "").lastIndexOf("\r") + 1;
    line.raw = raw.slice(redrawnAt, redrawnAt + LONGEST_LINE);
    line.runs = runsOf(line.raw);
    line.text = line.runs.map((run) => run.text).join("");
  }

  #changed() {
    this.cut ||= this.lines.length > MOST_LINES;
    this.lines.splice(0, Math.max(this.lines.length - MOST_LINES, 0));
    this.#timer ??= setTimeout(
      () => {
        Object.assign(this, { loading: false, version: this.version + 1 });
        this.#timer = null;
        redraw();
      },
      this.loading ? 0 : DRAW_EVERY,
    );
  }
}
