// Runs against the parameters that differ and their metrics. Sorting happens here.

import { element, setText, tool, toolGroup } from "../../core/static/dom.js";
import { hosted } from "../../core/static/host.js";
import { formatDuration, phaseText, ROW_HEIGHT, TableBody } from "../../core/static/table_body.js";
import { formatNumber } from "./chart_scale.js";
import { swatch } from "./chart_style.js";

const [METRICS_AT_FIRST, USUAL_ROWS] = [2, 8];
const DONE = new Set(["SUCCEEDED", "FAILED", "STOPPED", "LOST"]);
const collator = new Intl.Collator("en", { numeric: true });

function sortable(text) {
  return text === "" ? null : Number.isFinite(Number(text)) ? Number(text) : text;
}

function compare(a, b) {
  return typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b);
}

// A column has an `id` and a `title`, a `value` to sort a run by, and a `text` to show.
function metricColumns(name, index, isLower, isGuess) {
  return ["best", "last"].map((which) => {
    const value = (run) => run.figures[index]?.[which === "last" ? 0 : isLower ? 1 : 2] ?? null;
    const text = (run) =>
      value(run) === null ? (run.figures[index] ? "NaN" : "") : formatNumber(value(run));
    const title = `${name} (${which})`;
    return { id: title, title, value, text, isLower, isGuess, metric: name, which };
  });
}

class RunRow {
  #tick;
  #sample = element("span");
  #phase = element("span");
  #cells = [];
  #shown = [];

  constructor(run, { onOpen, onTick }) {
    this.#tick = element("input", {
      type: "checkbox",
      "aria-label": `Draw ${run.name}`,
      onchange: () => onTick(run.key, this.#tick.checked),
    });
    const name = run.canOpen
      ? element("button", { type: "button", onclick: () => onOpen(run.key) }, run.name)
      : run.name;
    this.node = element(
      "tr",
      {},
      element("td", { class: "rjw-tick" }, this.#tick),
      element("td", {}, this.#sample, name),
      element("td", {}, this.#phase),
    );
  }

  show(run, position, { columns, ticked, leaders }) {
    this.node.setAttribute("aria-rowindex", position + 2);
    this.#tick.checked = ticked.has(run.key);
    if (this.#shown[0] === run && this.#shown[1] === columns) return;
    this.#shown = [run, columns];
    this.#sample.replaceChildren(run.colour === null ? "" : swatch(run));
    this.#phase.className = `rjw-phase rjw-${run.phase.toLowerCase()}`;
    this.#phase.title = run.reason;
    setText(this.#phase, phaseText(run.phase));
    while (this.#cells.length > columns.length) this.#cells.pop().remove();
    columns.forEach((column, index) => {
      this.#cells[index] ??= this.node.appendChild(element("td"));
      const text = column.text(run);
      const isPartial = column.metric && text && run.phase !== "SUCCEEDED";
      setText(this.#cells[index], isPartial ? `${text}*` : text);
      this.#cells[index].className = leaders.get(column.id) === run ? "rjw-leader" : "";
    });
  }
}

class Leaderboard {
  #model;
  #runs = [];
  #columns = [];
  #leaders = new Map();
  #ticked = new Set();
  // For each metric that the user has set, whether lower is better.
  #directions = new Map();
  #sort = null;
  #showsAll = false;
  #headerKey = "";
  #fittedHeight = "";
  #count = element("span", { class: "rjw-count" });
  #more = tool("", () => {
    this.#showsAll = !this.#showsAll;
    this.load();
  });
  #header = element("tr");
  #body = new TableBody(
    (run) =>
      new RunRow(run, {
        onOpen: (key) => this.#model.send({ type: "open", key }),
        onTick: (key, isOn) => this.#tick(key, isOn),
      }),
  );
  #table = element(
    "table",
    { "aria-label": "Leaderboard" },
    element("thead", {}, this.#header),
    this.#body.node,
  );
  #scroller = element(
    "div",
    { class: "rjw-table-scroller", tabindex: 0, onscroll: () => this.draw() },
    this.#table,
  );
  node = element(
    "div",
    { class: "rjw-loaded rjw-board" },
    element("div", { class: "rjw-toolbar" }, this.#count, toolGroup(this.#more)),
    this.#scroller,
  );

  constructor(model) {
    this.#model = model;
  }

  load() {
    const state = this.#model.get("state");
    const { changes, params = [], metrics = [], guessed = [], left_out: leftOut } = state;
    this.#runs = Object.entries({ ...this.#model.get("bulk"), ...changes })
      .filter(([, row]) => row)
      .map(([key, [name, phase, seconds, values, figures, colour, canOpen, reason]]) => {
        return { key, name, phase, seconds, values, figures, colour, canOpen, reason };
      });
    this.#columns = [
      ...params.map((title, index) => ({
        id: `parameter ${title}`,
        title,
        value: (run) => sortable(run.values[index] ?? ""),
        text: (run) => run.values[index] ?? "",
      })),
      ...metrics
        .slice(0, this.#showsAll ? undefined : METRICS_AT_FIRST)
        .flatMap(([name, isLower], index) =>
          metricColumns(name, index, this.#directions.get(name) ?? isLower, guessed.includes(name)),
        ),
      {
        id: "duration",
        title: "Duration",
        value: (run) => run.seconds,
        text: (run) => (run.seconds === null ? "" : formatDuration(run.seconds)),
      },
    ];
    this.#more.hidden = metrics.length <= METRICS_AT_FIRST;
    setText(this.#more, this.#showsAll ? "Fewer metrics" : `All ${metrics.length} metrics`);
    setText(this.#count, this.#tally() + (leftOut ? ` ${leftOut} columns are left out.` : ""));
    this.node.hidden = !this.#runs.length;
    this.#arrange();
  }

  draw() {
    const context = { columns: this.#columns, ticked: this.#ticked, leaders: this.#leaders };
    this.#body.show(this.#runs, this.#scroller, context);
  }

  #tally() {
    const count = (test) => this.#runs.filter(({ phase }) => test(phase)).length;
    const [done, failed] = [count((phase) => DONE.has(phase)), count((p) => p === "FAILED")];
    const hasPartial = this.#runs.some(
      (run) => run.phase !== "SUCCEEDED" && run.figures.some(Boolean),
    );
    return (
      `${done.toLocaleString()} of ${this.#runs.length.toLocaleString()} done` +
      `${failed ? `, ${failed.toLocaleString()} failed` : ""}.` +
      `${hasPartial ? " * From a run that has not succeeded." : ""}`
    );
  }

  #arrange() {
    const fixed = [
      { id: "run", title: "Run", value: (run) => run.name },
      { id: "phase", title: "Phase", value: (run) => run.phase },
    ];
    const all = [...fixed, ...this.#columns];
    const column =
      all.find(({ id }) => id === this.#sort?.id) ?? all.find(({ metric }) => metric) ?? fixed[0];
    const natural = column.isLower === false ? -1 : 1;
    const direction = this.#sort?.isReversed ? -natural : natural;
    // As in best(), a failed run never leads.
    const isLast = (run) => Number(Boolean(column.metric) && run.phase === "FAILED");
    this.#runs = this.#runs
      .map((run) => ({ run, value: column.value(run) }))
      .sort(
        (a, b) =>
          Number(a.value === null) - Number(b.value === null) ||
          isLast(a.run) - isLast(b.run) ||
          direction * compare(a.value, b.value) ||
          collator.compare(a.run.name, b.run.name),
      )
      .map(({ run }) => run);
    this.#leaders = new Map(this.#columns.map((each) => [each.id, this.#leaderIn(each)]));
    this.#drawHeader(all, column, direction);
    this.#table.setAttribute("aria-rowcount", this.#runs.length + 1);
    const { style } = this.#scroller;
    const rows = Math.min(this.#runs.length, USUAL_ROWS + 0.5) + 1;
    if (style.height === this.#fittedHeight)
      style.height = this.#fittedHeight = `${rows * ROW_HEIGHT + 16}px`;
    this.draw();
  }

  #leaderIn({ metric, value, isLower }) {
    const runs = metric ? this.#runs.filter((r) => value(r) !== null && r.phase !== "FAILED") : [];
    return runs.reduce((best, run) => (value(run) < value(best) === isLower ? run : best), runs[0]);
  }

  // It is left alone while nothing in it changes, so that it keeps the focus.
  #drawHeader(columns, sorted, direction) {
    const key = JSON.stringify(columns.map(({ id }) => id));
    if (key !== this.#headerKey) {
      this.#headerKey = key;
      const headers = columns.map((column) => this.#headerFor(column));
      this.#header.replaceChildren(element("td", { class: "rjw-tick" }), ...headers);
    }
    columns.forEach((column, index) => {
      const header = this.#header.children[index + 1];
      const order = direction > 0 ? "ascending" : "descending";
      header.setAttribute("aria-sort", column === sorted ? order : "none");
      if (column.which !== "best") return;
      const text = `${column.isLower ? "lower" : "higher"} is better${column.isGuess ? " (a guess)" : ""}`;
      setText(header.lastChild, text);
      header.lastChild.setAttribute("aria-label", `${column.metric}: ${text}. Switch`);
    });
  }

  #headerFor({ id, title, metric, which }) {
    const sort = ({ target }) => {
      const isSorted = target.parentNode.getAttribute("aria-sort") !== "none";
      this.#sort = { id, isReversed: isSorted && !this.#sort?.isReversed };
      this.#scroller.scrollTop = 0;
      this.#arrange();
    };
    const label = "Switch which end is best";
    return element(
      "th",
      { scope: "col" },
      element("button", { type: "button", onclick: sort }, title),
      which === "best" ? tool("", () => this.#flip(metric), { label }) : "",
    );
  }

  #flip(metric) {
    this.#directions.set(metric, !this.#columns.find((each) => each.metric === metric).isLower);
    this.#model.send({ type: "direction", is_lower_better: Object.fromEntries(this.#directions) });
    this.load();
  }

  #tick(key, isOn) {
    this.#ticked[isOn ? "add" : "delete"](key);
    this.#model.send({ type: "tick", keys: [...this.#ticked] });
  }
}

function render({ model, el }) {
  const board = new Leaderboard(model);
  const load = () => board.load();
  for (const event of ["change:state", "change:bulk"]) model.on(event, load);
  el.append(board.node);
  load();
  const resizes = new ResizeObserver(() => board.draw());
  resizes.observe(board.node);
  return () => {
    resizes.disconnect();
    for (const event of ["change:state", "change:bulk"]) model.off(event, load);
  };
}

export default hosted(render);
