// The job table. Search, filter and sort happen here, so they work while the kernel is busy.

import { clamp, element, setText, tool, toolGroup } from "../../core/static/dom.js";
import { hosted, sendUrgently } from "../../core/static/host.js";
import { capitalised, JobRow, ROW_HEIGHT, TableBody } from "../../core/static/table_body.js";
import { ClusterClock } from "./cluster_clock.js";

const PHASES = [
  "QUEUED",
  "STARTING",
  "RUNNING",
  "STOPPING",
  "SUSPENDED",
  "SUCCEEDED",
  "FAILED",
  "STOPPED",
  "LOST",
  "UNKNOWN",
];
const ENDED = new Set(["SUCCEEDED", "FAILED", "STOPPED", "LOST"]);
const SORT_KEYS = {
  Name: (job) => (job.name || job.id).toLowerCase(),
  Phase: (job) => PHASES.indexOf(job.phase),
  Started: (job) => job.started,
  Duration: (job, clock) => clock.durationOf(job),
  Entrypoint: (job) => job.entrypoint,
};
// As many as the kernel compares.
const COMPARED_JOBS = 1000;
const NAMED_JOBS = 3;
// In a console, the rest of the screen is for the open job.
const [USUAL_ROWS, ROWS_IN_CONSOLE] = [8, 3];

function countOf(jobs) {
  return `${jobs.length.toLocaleString()} ${jobs.length === 1 ? "job" : "jobs"}`;
}

function tallyOf(jobs) {
  const count = (...phases) => jobs.filter((job) => phases.includes(job.phase)).length;
  const counts = {
    waiting: count("QUEUED", "STARTING"),
    running: count("RUNNING"),
    failed: count("FAILED"),
  };
  return Object.entries(counts)
    .map(([what, number]) => (number ? `, ${number.toLocaleString()} ${what}` : ""))
    .join("");
}

function namesOf(jobs) {
  const names = jobs.slice(0, NAMED_JOBS).map((job) => job.id);
  const more = jobs.length - names.length;
  return names.join(", ") + (more ? ` and ${more.toLocaleString()} more` : "");
}

function lossOf(action, isKubeRay) {
  if (action === "stop") {
    const clusters =
      " Their own clusters are removed with all files on them, at once or after their Keep for" +
      " time. On an existing cluster, a RayJob whose stop is overdue is deleted.";
    return `Work in progress is lost.${isKubeRay ? clusters : ""}`;
  }
  const remote = isKubeRay
    ? "Their RayJobs, Secrets and own clusters are removed"
    : "They are removed from the cluster";
  return `${remote}, and their records and saved logs from this machine.`;
}

class Table {
  #clock = new ClusterClock();
  #model;
  #jobs = new Map();
  #shown = [];
  #ticked = new Set();
  #sort = { column: "Started", direction: -1 };
  #asked = null;
  #kernelSelection = "[]";
  #echoes = new Set();
  #waitNote;
  #busyTimer;
  #fittedHeight = "";
  #revealed = { open: null, height: 0 };

  #query = element("input", {
    type: "search",
    placeholder: "Search jobs",
    "aria-label": "Search jobs",
    oninput: () => this.#filter(),
  });
  #phase = element(
    "select",
    { "aria-label": "Phase filter", onchange: () => this.#filter() },
    new Option("All phases", ""),
    ...PHASES.map((phase) => new Option(capitalised(phase), phase)),
  );
  #count = element("span", { class: "rjw-count" });
  #busy = element("span", { class: "rjw-notice", "aria-live": "polite" });
  #compare = tool("", () =>
    this.#send(this.#model.get("state").is_comparing ? "uncompare" : "compare", []),
  );
  #fold = tool("Hide list", () => {
    this.#scroller.hidden = !this.#scroller.hidden;
    setText(this.#fold, this.#scroller.hidden ? "Show list" : "Hide list");
  });
  #stop = tool("Stop selected", () => this.#ask("stop"));
  #delete = tool("Delete selected", () => this.#ask("delete"));
  #question = element("span");
  #confirm = tool("", () => this.#carryOut(), { extraClass: "rjw-danger" });
  #cancel = tool("Cancel", () => this.#ask(null));
  #confirmation = element(
    "div",
    { class: "rjw-question" },
    this.#question,
    toolGroup(this.#confirm, this.#cancel),
  );
  #tickAll = element("input", {
    type: "checkbox",
    "aria-label": "Select all shown",
    onchange: () =>
      this.#tick(
        this.#shown.map((job) => job.key),
        this.#tickAll.checked,
      ),
  });
  #headers = Object.keys(SORT_KEYS).map((column) =>
    element(
      "th",
      { scope: "col" },
      element("button", { type: "button", onclick: () => this.#sortBy(column) }, column),
    ),
  );
  #body = new TableBody(
    (job) =>
      new JobRow(job, {
        onOpen: (key) => this.#send("open", [key]),
        onTick: (key, isOn) => this.#tick([key], isOn),
      }),
  );
  #table = element(
    "table",
    { "aria-label": "Jobs" },
    element(
      "thead",
      {},
      element("tr", {}, element("td", { class: "rjw-tick" }, this.#tickAll), ...this.#headers),
    ),
    this.#body.node,
  );
  #scroller = element(
    "div",
    { class: "rjw-table-scroller", onscroll: () => this.draw() },
    this.#table,
  );

  constructor(model, waitNote) {
    this.#model = model;
    this.#waitNote = waitNote;
    const toolbar = element(
      "div",
      { class: "rjw-toolbar" },
      toolGroup(this.#query, this.#phase, this.#count),
      this.#busy,
      toolGroup(this.#compare, this.#stop, this.#delete, this.#fold),
    );
    this.node = element(
      "div",
      { class: "rjw-loaded rjw-table" },
      toolbar,
      this.#confirmation,
      this.#scroller,
    );
  }

  load() {
    const { changes, selected = [] } = this.#model.get("state");
    this.#jobs.clear();
    for (const [key, row] of Object.entries({ ...this.#model.get("bulk"), ...changes })) {
      if (!row) continue;
      const [id, name, phase, started, seconds, entrypoint, isSaved, holdsCluster, trials] = row;
      const job = { key, id, name, phase, started, seconds, entrypoint, isSaved, holdsCluster };
      this.#jobs.set(key, { ...job, trials });
    }
    // The kernel echoes our ticks, unless code has set them, or it has dropped deleted jobs.
    if (JSON.stringify(selected) !== this.#kernelSelection) {
      const before = JSON.parse(this.#kernelSelection);
      this.#kernelSelection = JSON.stringify(selected);
      const isLeftOver =
        before.length > selected.length &&
        before.every((key) => selected.includes(key) || !this.#jobs.has(key));
      if (!this.#echoes.delete(this.#kernelSelection) && !isLeftOver)
        this.#ticked = new Set(selected);
    }
    this.#keepingPlace(() => this.#arrange(false));
    this.revealOpenRow();
  }

  // Opening a job shrinks the table. Its row stays in view until the user scrolls it away.
  revealOpenRow() {
    const { open } = this.#model.get("state");
    const { clientHeight: height, scrollTop } = this.#scroller;
    const position = this.#positionOf(open);
    if (position < 0 || !height) return;
    const [before, top] = [this.#revealed, position * ROW_HEIGHT];
    this.#revealed = { open, height };
    // The heading covers one row.
    const wasInView =
      Math.max(scrollTop - top, top - scrollTop + 2 * ROW_HEIGHT - before.height) < ROW_HEIGHT;
    if (open !== before.open || (height < before.height && wasInView))
      this.#scroller.scrollTop = clamp(scrollTop, top + 2 * ROW_HEIGHT - height, top);
  }

  // Jobs that come or go above the rows in view do not move those.
  #keepingPlace(change) {
    const { scrollTop } = this.#scroller;
    const before = Math.ceil(scrollTop / ROW_HEIGHT);
    const anchor = scrollTop ? this.#shown[before]?.key : null;
    change();
    const after = this.#positionOf(anchor);
    if (after >= 0 && after !== before)
      this.#scroller.scrollTop = scrollTop + (after - before) * ROW_HEIGHT;
  }

  #positionOf(key) {
    return key ? this.#shown.findIndex((job) => job.key === key) : -1;
  }

  setClock() {
    this.#clock.set(this.#model.get("clock"));
  }

  endWait() {
    clearInterval(this.#busyTimer);
    setText(this.#busy, "");
  }

  // A running job overtakes those that have ended.
  tick() {
    if (this.#sort.column === "Duration") this.#shown = this.#sorted(this.#shown);
    this.draw();
  }

  draw() {
    this.#body.show(this.#shown, this.#scroller, {
      openKey: this.#model.get("state").open,
      ticked: this.#ticked,
      clusterClock: this.#clock,
    });
  }

  // An open question says what is hidden, so it must not outlast the filter.
  #filter() {
    this.#asked = null;
    this.#arrange(true);
  }

  // The table grows with its rows, until the user has dragged it to a height.
  #fitHeight() {
    const { style } = this.#scroller;
    if (style.height !== this.#fittedHeight) return;
    const { open, is_in_console: isInConsole } = this.#model.get("state");
    const most = open && isInConsole ? ROWS_IN_CONSOLE : USUAL_ROWS;
    const rows = Math.min(Math.max(this.#shown.length, 1), most + 0.5);
    style.height = this.#fittedHeight = `${(rows + 1) * ROW_HEIGHT + 2}px`;
  }

  #sorted(jobs) {
    const { column, direction } = this.#sort;
    return jobs
      .map((job) => [SORT_KEYS[column](job, this.#clock), job])
      .sort(
        ([a, one], [b, other]) =>
          direction * (Number(a > b) - Number(a < b)) || other.started - one.started,
      )
      .map(([, job]) => job);
  }

  #arrange(goesToTop) {
    const words = this.#query.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (job) =>
      words.every((word) => `${job.name} ${job.id} ${job.entrypoint}`.toLowerCase().includes(word));
    const isInPhase = (job) => !this.#phase.value || job.phase === this.#phase.value;
    this.#shown = this.#sorted(
      [...this.#jobs.values()].filter((job) => isInPhase(job) && matches(job)),
    );
    const { column, direction } = this.#sort;
    for (const header of this.#headers) {
      const order = direction > 0 ? "ascending" : "descending";
      header.setAttribute("aria-sort", header.textContent === column ? order : "none");
    }
    this.#table.setAttribute("aria-rowcount", this.#shown.length + 1);
    this.node.hidden = !this.#jobs.size;
    this.#fitHeight();
    if (goesToTop) this.#scroller.scrollTop = 0;
    this.#updateTools();
  }

  #updateTools() {
    const [all, ticked] = [[...this.#jobs.keys()], this.#tickedJobs()];
    const among =
      this.#shown.length < all.length ? `${this.#shown.length.toLocaleString()} of ` : "";
    const compared = ticked.length > COMPARED_JOBS ? ", of which 1,000 are compared" : "";
    const selection = ticked.length
      ? `, ${ticked.length.toLocaleString()} selected${compared}`
      : tallyOf(this.#shown);
    setText(this.#count, among + countOf(all) + selection);
    const isComparing = Boolean(this.#model.get("state").is_comparing);
    setText(this.#compare, `Compare ${Math.min(ticked.length, COMPARED_JOBS).toLocaleString()}`);
    this.#compare.setAttribute("aria-pressed", String(isComparing));
    this.#compare.hidden = ticked.length < 2 && !isComparing;
    this.#tickAll.checked =
      this.#shown.length > 0 && this.#shown.every((job) => this.#ticked.has(job.key));
    this.#stop.hidden = !this.#tickedJobs("stop").length;
    this.#delete.hidden = !this.#tickedJobs("delete").length;
    this.#confirmation.hidden = !this.#asked;
    this.draw();
  }

  #tickedJobs(action) {
    const jobs = [...this.#ticked].map((key) => this.#jobs.get(key)).filter(Boolean);
    const isDeletable = (job) => ENDED.has(job.phase) || (job.isSaved && job.phase === "UNKNOWN");
    return action ? jobs.filter((job) => isDeletable(job) === (action === "delete")) : jobs;
  }

  #sortBy(column) {
    const fresh = column === "Started" || column === "Duration" ? -1 : 1;
    this.#sort = {
      column,
      direction: column === this.#sort.column ? -this.#sort.direction : fresh,
    };
    this.#arrange(true);
  }

  #tick(keys, isOn) {
    for (const key of keys) this.#ticked[isOn ? "add" : "delete"](key);
    const compared = this.#tickedJobs()
      .slice(0, COMPARED_JOBS)
      .map((job) => job.key);
    this.#echoes.add(JSON.stringify(compared));
    this.#send("select", compared);
    this.#ask(null);
  }

  // What is confirmed is the jobs that the question named, whatever changes meanwhile.
  #ask(action) {
    const jobs = action ? this.#tickedJobs(action) : [];
    this.#asked = action && { action, keys: jobs.map((job) => job.key) };
    const verb = action === "stop" ? "Stop" : "Delete";
    const shown = new Set(this.#shown);
    const visible = jobs.filter((job) => shown.has(job));
    const hidden = jobs.filter((job) => !shown.has(job));
    const which = [
      visible.length && namesOf(visible),
      hidden.length && `${countOf(hidden)} that the filter hides (${namesOf(hidden)})`,
    ];
    const loss = lossOf(action, this.#model.get("state").removes_clusters);
    setText(this.#question, `${verb} ${which.filter(Boolean).join(", and ")}? ${loss}`);
    setText(this.#confirm, `${verb} ${countOf(jobs)}`);
    this.#updateTools();
    if (action) this.#cancel.focus();
  }

  #carryOut() {
    this.#send(this.#asked.action, this.#asked.keys);
    this.#ask(null);
  }

  #send(type, keys) {
    if (type === "stop") sendUrgently(this.#model, { type, keys });
    else this.#model.send({ type, keys });
    clearInterval(this.#busyTimer);
    const sentAt = Date.now();
    this.#busyTimer = setInterval(() => setText(this.#busy, this.#waitNote(sentAt)), 600);
  }
}

function render({ model, el, waitNote }) {
  const table = new Table(model, waitNote);
  const listeners = {
    "change:state": () => table.load(),
    "change:bulk": () => table.load(),
    "change:clock": () => table.setClock(),
    "msg:custom": () => table.endWait(),
  };
  for (const [event, listener] of Object.entries(listeners)) model.on(event, listener);
  el.append(table.node);
  table.setClock();
  table.load();
  const ticking = setInterval(() => document.hidden || table.tick(), 1000);
  const resizes = new ResizeObserver(() => {
    table.revealOpenRow();
    table.draw();
  });
  resizes.observe(table.node);
  return () => {
    resizes.disconnect();
    table.endWait();
    clearInterval(ticking);
    for (const [event, listener] of Object.entries(listeners)) model.off(event, listener);
  };
}

export default hosted(render);
