// A chart for each metric, of which the first few show. All choices here belong to the view.

import { element, setText, tool, toolGroup } from "../../core/static/dom.js";
import { hosted } from "../../core/static/host.js";
import { Chart, LEGEND_LINES } from "./chart.js";
import { swatch } from "./chart_style.js";

const SHOWN_AT_FIRST = 3;

// Charts that differ only in their split, such as loss and val_loss, become one.
function joinSplits(charts) {
  const families = new Map();
  for (const chart of charts) {
    const key = `${chart.family} by ${chart.axis}`;
    families.set(key, [...(families.get(key) ?? []), chart]);
  }
  return [...families.values()];
}

function dataOf(members, details) {
  const lines = members.flatMap((member, index) =>
    (details.get(member.name) ?? member.lines).map((line) => ({
      ...line,
      name: member.name,
      ...(members.length > 1 && { label: `${member.name} ${line.label}`.trim(), dash: index }),
    })),
  );
  const origins = [...new Set(members.flatMap((member) => member.origins ?? []))];
  const { axis, floor } = members[0];
  return { name: members.map(({ name }) => name).join(", "), axis, floor, lines, origins };
}

class ChartGrid {
  #model;
  #view = String(Math.random());
  #charts = new Map();
  #hidden = new Set();
  // The finer lines of the charts that are zoomed, by metric.
  #details = new Map();
  #showsAll = false;
  #joinsByChoice = null;
  #grid = element("div", { class: "rjw-chart-grid" });
  #legend = element("div", { class: "rjw-legend" });
  #notes = element("div", { class: "rjw-warning" });
  #source = element("div", { class: "rjw-source", "aria-live": "polite" });
  #more = tool("", () => this.#change(() => (this.#showsAll = !this.#showsAll)));
  #unhide = tool("", () => this.#change(() => this.#hidden.clear()));
  #join = tool("Train with validation", () =>
    this.#change(() => (this.#joinsByChoice = !this.#joins)),
  );
  #smoothing = element("input", { type: "range", max: 19, value: 0, oninput: () => this.draw() });
  #tools = toolGroup(
    this.#more,
    this.#unhide,
    this.#join,
    element("label", {}, "Smoothing ", this.#smoothing),
  );
  node = element(
    "div",
    { class: "rjw-loaded rjw-chart-set" },
    this.#grid,
    this.#legend,
    this.#source,
    this.#notes,
    this.#tools,
  );

  constructor(model) {
    this.#model = model;
  }

  get #all() {
    return this.#model.get("state").charts ?? [];
  }

  get #joins() {
    return this.#joinsByChoice ?? this.#all.every(({ lines }) => lines.length <= 2);
  }

  load() {
    this.draw();
    for (const { chart, members } of this.#charts.values())
      if (chart.range) this.#askForDetail(chart, members);
  }

  receive(message) {
    const { type, view, name, range, lines } = message;
    if (type === "point" && view === this.#view) this.#showSource(message);
    const isAsked = ({ chart, members }) =>
      `${chart.range}` === `${range}` && members.some((member) => member.name === name);
    if (view === this.#view && [...this.#charts.values()].some(isAsked))
      this.#change(() => this.#details.set(name, lines));
  }

  close() {
    for (const { chart } of this.#charts.values()) chart.close();
  }

  draw() {
    const all = this.#all;
    const kept = all.filter(({ name }) => !this.#hidden.has(name));
    const groups = this.#joins ? joinSplits(kept) : kept.map((chart) => [chart]);
    const isFixed = Boolean(this.#model.get("state").shows_all);
    this.#place(this.#showsAll || isFixed ? groups : groups.slice(0, SHOWN_AT_FIRST));
    const crowd = all.filter(({ lines }) => lines.length > LEGEND_LINES).flatMap((c) => c.lines);
    const named = [...new Map(crowd.map((line) => [line.label, line])).values()];
    this.#legend.replaceChildren(
      ...named.map((line) => element("span", {}, swatch(line), ` ${line.label}`)),
    );
    const notes = this.#model.get("state").notes ?? [];
    setText(this.#notes, notes.join(" "));
    setText(this.#more, this.#showsAll ? "Fewer charts" : `All ${groups.length} charts`);
    setText(this.#unhide, `Show ${all.length - kept.length} hidden`);
    this.#join.setAttribute("aria-pressed", this.#joins);
    this.#join.hidden = joinSplits(all).length === all.length;
    this.#more.hidden = isFixed || groups.length <= SHOWN_AT_FIRST;
    this.#unhide.hidden = kept.length === all.length;
    this.#legend.hidden = !named.length;
    this.#notes.hidden = !notes.length;
    this.#tools.hidden = !all.length;
    this.node.hidden = !all.length && !notes.length;
  }

  #showSource({ name, note, is_line: isLine, is_in_pane: isInPane }) {
    const find = () => {
      const detail = note.slice(0, 200);
      this.node.dispatchEvent(new CustomEvent("rjw-find", { detail, bubbles: true }));
    };
    const hasPane = isInPane && this.node.closest(".rjw-pages");
    this.#source.replaceChildren(
      ...(isLine ? [`That ${name} is from `, element("code", {}, note)] : [note]),
      hasPane ? tool("Find in log", find) : "",
    );
  }

  #change(apply) {
    apply();
    this.draw();
  }

  #place(groups) {
    const shown = new Map(groups.map((members) => [members[0].name, members]));
    for (const [name, { chart, members }] of this.#charts) {
      if (shown.has(name)) continue;
      chart.close();
      chart.node.remove();
      this.#charts.delete(name);
      for (const member of members) this.#details.delete(member.name);
    }
    const smoothing = 1 - 0.8 ** Number(this.#smoothing.value);
    [...shown].forEach(([name, members], index) => {
      const chart = this.#charts.get(name)?.chart ?? this.#newChart(name);
      this.#charts.set(name, { chart, members });
      if (this.#grid.children[index] !== chart.node)
        this.#grid.insertBefore(chart.node, this.#grid.children[index] ?? null);
      chart.show(dataOf(members, chart.range ? this.#details : new Map()), smoothing);
    });
  }

  #newChart(name) {
    const names = () => this.#charts.get(name).members.map((member) => member.name);
    const chart = new Chart({
      onHide: () => {
        this.#change(() => names().map((each) => this.#hidden.add(each)));
        this.#unhide.focus();
      },
      onPoint: (point) => this.#model.send({ type: "point", view: this.#view, ...point }),
      onZoom: () => {
        if (chart.range) this.#askForDetail(chart, this.#charts.get(name).members);
        else for (const each of names()) this.#details.delete(each);
        this.draw();
      },
    });
    return chart;
  }

  #askForDetail({ range }, members) {
    for (const { name, lines } of members) {
      if (lines.some((line) => line.means))
        this.#model.send({ type: "zoom", view: this.#view, name, range });
    }
  }
}

function render({ model, el }) {
  const grid = new ChartGrid(model);
  const listeners = {
    "change:state": () => grid.load(),
    "msg:custom": (message) => grid.receive(message),
  };
  for (const [event, listener] of Object.entries(listeners)) model.on(event, listener);
  el.append(grid.node);
  grid.draw();
  return () => {
    for (const [event, listener] of Object.entries(listeners)) model.off(event, listener);
    grid.close();
  };
}

export default hosted(render);
