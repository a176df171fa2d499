// Draws only the rows of a table that are in view.

import { element, setText } from "./dom.js";

export const ROW_HEIGHT = 28;
const SPARE_ROWS = 8;
const SYMBOLS = {
  QUEUED: "◌",
  STARTING: "◐",
  RUNNING: "●",
  STOPPING: "◑",
  SUSPENDED: "‖",
  SUCCEEDED: "✓",
  FAILED: "✕",
  STOPPED: "■",
};
const clock = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
});

export function capitalised(phase) {
  return phase[0] + phase.slice(1).toLowerCase();
}

export function phaseText(phase) {
  return `${SYMBOLS[phase] ?? "?"} ${capitalised(phase)}`;
}

export function formatDuration(total) {
  const [hours, minutes, seconds] = [total / 3600, (total / 60) % 60, total % 60].map(Math.floor);
  const two = (number) => String(number).padStart(2, "0");
  return hours
    ? `${hours}h ${two(minutes)}m`
    : minutes
      ? `${minutes}m ${two(seconds)}s`
      : `${seconds}s`;
}

export class JobRow {
  #tick;
  #phase = element("span");
  #name = element("span");
  #note = element("span", { class: "rjw-muted" });
  #duration = element("td");

  constructor(job, { onOpen, onTick }) {
    this.#tick = element("input", {
      type: "checkbox",
      "aria-label": `Select ${job.id}`,
      onchange: () => onTick(job.key, this.#tick.checked),
    });
    const opener = element(
      "button",
      { type: "button", title: job.id },
      this.#name,
      element("code", {}, job.id),
      job.trials
        ? element(
            "span",
            { class: "rjw-muted" },
            ` ▸ ${job.trials} trial${job.trials === 1 ? "" : "s"}`,
          )
        : "",
    );
    this.node = element(
      "tr",
      { onclick: ({ target }) => target.closest(".rjw-tick") || onOpen(job.key) },
      element("td", { class: "rjw-tick" }, this.#tick),
      element("td", {}, opener),
      element("td", {}, this.#phase, this.#note),
      element("td", {}, job.started ? clock.format(job.started * 1000) : ""),
      this.#duration,
      element("td", { title: job.entrypoint }, element("code", {}, job.entrypoint)),
    );
  }

  show(job, position, { openKey, ticked, clusterClock }) {
    this.node.setAttribute("aria-rowindex", position + 2);
    this.node.setAttribute("aria-current", job.key === openKey);
    this.#tick.checked = ticked.has(job.key);
    this.#phase.className = `rjw-phase rjw-${job.phase.toLowerCase()}`;
    setText(this.#phase, phaseText(job.phase));
    setText(this.#note, job.isSaved ? " saved" : job.holdsCluster ? " cluster kept" : "");
    setText(this.#name, job.name && `${job.name} `);
    setText(this.#duration, job.started ? formatDuration(clusterClock.durationOf(job)) : "");
  }
}

export class TableBody {
  #rows = new Map();
  #makeRow;
  #spacers = [0, 1].map(() =>
    element("tr", { "aria-hidden": true, class: "rjw-spacer" }, element("td", { colspan: 6 })),
  );
  node = element("tbody", {}, ...this.#spacers);

  constructor(makeRow) {
    this.#makeRow = makeRow;
  }

  // Rows that stay in view keep their elements, and so their focus.
  show(jobs, scroller, context) {
    const first = Math.max(
      Math.min(Math.floor(scroller.scrollTop / ROW_HEIGHT), jobs.length - 1) - SPARE_ROWS,
      0,
    );
    const visible = jobs.slice(
      first,
      first + Math.ceil(scroller.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS,
    );
    const keys = new Set(visible.map((job) => job.key));
    this.#spacers[0].style.height = `${first * ROW_HEIGHT}px`;
    this.#spacers[1].style.height = `${(jobs.length - first - visible.length) * ROW_HEIGHT}px`;
    for (const [key, row] of this.#rows) {
      if (keys.has(key)) continue;
      row.node.remove();
      this.#rows.delete(key);
    }
    let previous = this.#spacers[0];
    visible.forEach((job, index) => {
      if (!this.#rows.has(job.key)) this.#rows.set(job.key, this.#makeRow(job));
      const row = this.#rows.get(job.key);
      row.show(job, first + index, context);
      if (previous.nextSibling !== row.node) previous.after(row.node);
      previous = row.node;
    });
  }
}
