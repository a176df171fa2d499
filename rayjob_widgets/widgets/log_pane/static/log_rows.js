// The rows that the browser holds, kept in step with the kernel. See frames.py.

import { Lag } from "./log_lag.js";

const PAGE_ROWS = 200;
const KEPT_ROWS = 6000;
const NO_SETTINGS = { filter: {}, search: {} };

export class Rows extends EventTarget {
  /** @type {Record<string, any>} */
  state = { epoch: 0, total: 0, workers: [] };
  // What the kernel says of this view alone.
  settings = NO_SETTINGS;
  lag = new Lag();
  #view = String(Math.random());
  #model;
  #rows = new Map();
  #sequence = null;
  #askedPages = new Set();
  #replies = new Map();
  #wanted = 0;

  constructor(model) {
    super();
    this.#model = model;
    model.on("msg:custom", this.#receive);
    this.send({ type: "hello" });
  }

  get isFiltered() {
    return Boolean(this.settings.filter.errors_only || this.settings.filter.worker);
  }

  close() {
    this.send({ type: "goodbye" });
    this.#model.off("msg:custom", this.#receive);
  }

  // The row at a position, if we hold it: {line, text, spans}.
  at(position) {
    return this.#rows.get(position);
  }

  // All the rows that we hold, as [position, row] in order.
  held() {
    return [...this.#rows].sort(([a], [b]) => a - b);
  }

  send(message) {
    this.#model.send({ ...message, view: this.#view });
  }

  // The kernel's reply. It does not come while a cell blocks.
  ask(message) {
    return new Promise((resolve) => {
      const request = String(Math.random());
      this.#replies.set(request, resolve);
      this.send({ ...message, request });
    });
  }

  // Asks for those rows in a range that we lack.
  want(start, end) {
    this.#wanted = start;
    for (let position = start; position < end; position++) {
      const page = position - (position % PAGE_ROWS);
      // A few at a time, or dragging past a busy kernel would queue up thousands.
      if (!this.#rows.has(position) && !this.#askedPages.has(page) && this.#askedPages.size < 4) {
        this.#askedPages.add(page);
        this.send({ type: "page", epoch: this.state.epoch, start: page });
      }
    }
  }

  #receive = (message) => {
    if (message.type === "reply") {
      this.#replies.get(message.request)?.(message);
      this.#replies.delete(message.request);
      return;
    }
    if (message.type === "reset") {
      this.settings = NO_SETTINGS;
      this.dispatchEvent(new Event("reset"));
      return;
    }
    if (message.type === "settings") {
      if (message.view !== this.#view) return;
      this.settings = message;
      this.dispatchEvent(new Event("change"));
      return;
    }
    if (message.view !== (this.isFiltered ? this.#view : undefined)) return;
    if (message.type === "frame") this.#beginFrame(message);
    else if (message.epoch !== this.state.epoch) return;
    else this.#askedPages.delete(message.start);
    message.rows.forEach(([line, content], index) => {
      const spans = typeof content === "string" ? [[content, ""]] : content;
      const text = spans.map(([part]) => part).join("");
      this.#rows.set(message.start + index, { line, text, spans });
    });
    this.#evict();
    this.dispatchEvent(new Event("change"));
  };

  #beginFrame({ rows, ...frame }) {
    const isSameEpoch = frame.epoch === this.state.epoch;
    const missedFrame = isSameEpoch && frame.sequence !== this.#sequence + 1;
    if (!isSameEpoch || missedFrame) {
      this.#rows.clear();
      this.#askedPages.clear();
    }
    if (missedFrame) this.send({ type: "hello" });
    for (const position of this.#rows.keys()) {
      if (position >= frame.changed) this.#rows.delete(position);
    }
    this.#sequence = frame.sequence;
    this.state = frame;
    this.lag.note(frame.sent_at);
  }

  #evict() {
    if (this.#rows.size < 2 * KEPT_ROWS) return;
    for (const position of this.#rows.keys()) {
      const isRecent = position >= this.state.total - KEPT_ROWS;
      if (!isRecent && Math.abs(position - this.#wanted) > 1000) this.#rows.delete(position);
    }
  }
}
