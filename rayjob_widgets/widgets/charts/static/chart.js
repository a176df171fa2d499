// One chart, with a value under the pointer or the keyboard's cursor, and a zoom along x.

import { clamp, element, setText, tool } from "../../core/static/dom.js";
import { formatNumber, formatTicks, scale, smoothed } from "./chart_scale.js";
import { paint, shape, stroke, swatch } from "./chart_style.js";

// With more lines than this, the legend has only the one that is pointed at.
export const LEGEND_LINES = 6;
// Under this height, as beside the log, there is room for the curve alone.
const LEAST_WITH_AXES = 110;
const [RIGHT, TOP, BOTTOM] = [14, 6, 32];
const [DIGIT_WIDTH, LEAST_DRAG] = [6.5, 8];

function nearestBy(items, distance) {
  return items.reduce((best, each) => (distance(each) < distance(best) ? each : best));
}

function nearest(points, place) {
  return nearestBy(points, ([x]) => Math.abs(x - place));
}

export class Chart {
  range = null;
  #data;
  #smoothing = 0;
  #lines = [];
  #places = [];
  #x;
  #y;
  #isLog = false;
  #cursor = null;
  #focus = 0;
  #dragStart = null;
  #onZoom;
  #onPoint;
  #origin = element("div", { class: "rjw-origin" });
  #title = element("strong");
  #legend = element("div", { class: "rjw-legend" });
  #marks = shape("g");
  #band = shape("rect", { class: "rjw-band", y: TOP, width: 0 });
  #svg = shape("svg", { role: "img", tabindex: 0 });
  #logSwitch = tool("Log scale", () => this.#flip());
  #reset = tool("Reset zoom", () => this.#zoom(null));
  #hide;
  #sizes = new ResizeObserver(() => this.#draw());

  constructor({ onHide, onZoom, onPoint }) {
    [this.#onZoom, this.#onPoint] = [onZoom, onPoint];
    this.#hide = tool("Hide", onHide);
    const listeners = {
      pointerdown: (event) => this.#startDrag(event),
      pointermove: (event) => this.#pointAt(event),
      pointerup: (event) => this.#endDrag(event),
      keydown: (event) => this.#onKey(event),
      pointerleave: () => this.#moveTo(null),
      blur: () => this.#moveTo(null),
    };
    for (const [type, listener] of Object.entries(listeners))
      this.#svg.addEventListener(type, listener);
    const tools = [this.#logSwitch, this.#reset, this.#hide];
    const heading = element("div", { class: "rjw-chart-heading" }, this.#title, ...tools);
    this.node = element(
      "div",
      { class: "rjw-chart" },
      heading,
      this.#svg,
      this.#legend,
      this.#origin,
    );
    this.#sizes.observe(this.#svg);
  }

  show(data, smoothing) {
    if (this.#data && data.axis !== this.#data.axis) this.range = null;
    [this.#data, this.#smoothing] = [data, smoothing];
    setText(this.#title, data.name);
    const [first, ...others] = data.origins;
    const more = others.length > 1 ? ` and ${others.length} more` : others.map((o) => ` and ${o}`);
    setText(this.#origin, first ? `From ${first}${more}` : "");
    this.#svg.setAttribute("aria-label", `Chart of ${data.name} by ${data.axis}`);
    this.#logSwitch.setAttribute("aria-label", `Log scale for ${data.name}`);
    this.#hide.setAttribute("aria-label", `Hide ${data.name}`);
    this.#draw();
  }

  close() {
    this.#sizes.disconnect();
  }

  #isDrawable(value) {
    return value !== null && (value > 0 || !this.#isLog);
  }

  #flip() {
    this.#isLog = !this.#isLog;
    this.#draw();
  }

  #zoom(range) {
    if (range && this.#places.filter((x) => x >= range[0] && x <= range[1]).length < 2) return;
    this.range = range;
    this.#onZoom();
  }

  #draw() {
    const [start, end] = this.range ?? [-Infinity, Infinity];
    const inRange = (points) => points.filter(([x]) => x >= start && x <= end);
    this.#lines = this.#data.lines
      .map((line) => ({
        ...line,
        points: inRange(line.points),
        trend: this.#smoothing && inRange(smoothed(line.means ?? line.points, this.#smoothing)),
      }))
      .filter((line) => line.points.length);
    const points = this.#lines.flatMap((line) => line.points);
    this.#places = [...new Set(points.map(([x]) => x))].sort((a, b) => a - b);
    const values = [...points.map(([, y]) => y), this.#data.floor ?? null].filter((y) =>
      this.#isDrawable(y),
    );
    const height = this.#svg.clientHeight || LEAST_WITH_AXES;
    const hasAxes = height >= LEAST_WITH_AXES;
    const bottom = height - (hasAxes ? BOTTOM : TOP);
    this.#y = scale(values, [bottom, TOP], { isLog: this.#isLog, margin: 0.06 });
    const lengths = formatTicks(this.#y.ticks).map((text) => text.length);
    const left = hasAxes ? Math.max(50, DIGIT_WIDTH * Math.max(...lengths) + 8) : TOP;
    const right = Math.max(this.#svg.clientWidth, 160) - RIGHT;
    this.#x = scale(this.#places, [left, right]);
    this.#logSwitch.setAttribute("aria-pressed", this.#isLog);
    this.#band.setAttribute("height", String(bottom - TOP));
    this.#reset.hidden = !this.range;
    const path = (line, shown, extraClass) =>
      shape("path", { ...stroke(line, extraClass), d: this.#path(shown) });
    this.#svg.replaceChildren(
      ...(hasAxes ? this.#frame(left, right, bottom) : []),
      ...this.#lines.map((line) => path(line, line.points, line.trend ? "rjw-faint" : "")),
      ...this.#lines.filter((line) => line.trend).map((line) => path(line, line.trend)),
      this.#band,
      this.#marks,
    );
    this.#moveTo(this.#cursor);
  }

  #frame(left, right, bottom) {
    const [x, y] = [this.#x, this.#y];
    const label = (text, attributes) =>
      shape("text", { "text-anchor": "middle", ...attributes }, text);
    const xLabels = formatTicks(x.ticks);
    const crowding = Math.ceil((DIGIT_WIDTH * xLabels.join("  ").length) / (right - left));
    const isThinned = this.#lines.some((line) => line.means);
    return [
      shape("path", {
        class: "rjw-gridlines",
        d: y.ticks.map((n) => `M${left} ${y.at(n)}H${right}`).join(""),
      }),
      shape("path", { class: "rjw-axes", d: `M${left} ${TOP}V${bottom}H${right}` }),
      ...formatTicks(y.ticks).map((text, n) =>
        label(text, { x: left - 5, y: y.at(y.ticks[n]) + 3, "text-anchor": "end" }),
      ),
      ...xLabels.map((text, n) =>
        n % crowding ? "" : label(text, { x: x.at(x.ticks[n]), y: bottom + 14 }),
      ),
      label(this.#data.axis + (isThinned ? " (thinned; drag to zoom)" : ""), {
        x: (left + right) / 2,
        y: bottom + BOTTOM - 4,
      }),
    ];
  }

  // A value that cannot be drawn lifts the pen. "h0" makes a lone point a dot.
  #path(points) {
    let isDown = false;
    const steps = points.map(([x, y]) => {
      const wasDown = isDown;
      isDown = this.#isDrawable(y);
      const place = isDown && `${this.#x.at(x).toFixed(1)} ${this.#y.at(y).toFixed(1)}`;
      const dot = points.length === 1 ? "m-2 0a2 2 0 1 0 4 0a2 2 0 1 0 -4 0" : "h0";
      return !isDown ? "" : wasDown ? `L${place}` : `M${place}${dot}`;
    });
    return steps.join("");
  }

  #startDrag(event) {
    if (event.button) return;
    this.#dragStart = event.offsetX;
    this.#svg.setPointerCapture(event.pointerId);
  }

  #endDrag({ offsetX }) {
    if (this.#dragStart === null) return;
    const ends = [this.#dragStart, offsetX].sort((a, b) => a - b);
    this.#dragStart = null;
    this.#band.setAttribute("width", "0");
    if (ends[1] - ends[0] >= LEAST_DRAG) this.#zoom(ends.map(this.#x.valueAt));
    else this.#choosePoint();
  }

  #choosePoint() {
    const line = this.#lines[this.#focus];
    if (line && this.#cursor !== null && this.#data.origins.length)
      this.#onPoint({
        name: line.name,
        colour: line.colour,
        x: nearest(line.points, this.#cursor)[0],
      });
  }

  #pointAt({ offsetX, offsetY }) {
    if (!this.#places.length) return;
    if (this.#dragStart !== null) {
      this.#band.setAttribute("x", `${Math.min(this.#dragStart, offsetX)}`);
      this.#band.setAttribute("width", `${Math.abs(this.#dragStart - offsetX)}`);
    }
    const place = nearestBy(this.#places, (x) => Math.abs(this.#x.at(x) - offsetX));
    const distance = ({ points }) => {
      const [x, y] = nearest(points, place);
      if (!this.#isDrawable(y)) return Infinity;
      return Math.hypot(this.#x.at(x) - offsetX, this.#y.at(y) - offsetY);
    };
    this.#focus = this.#lines.indexOf(nearestBy(this.#lines, distance));
    this.#moveTo(place);
  }

  #onKey(event) {
    const places = this.#places;
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    const turn = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    const centre = this.#cursor ?? places.at(-1);
    if (step) {
      const index = this.#cursor === null ? places.length : places.indexOf(this.#cursor);
      this.#moveTo(places[clamp(index + step, 0, places.length - 1)]);
    } else if (turn) {
      this.#focus = (this.#focus + turn + this.#lines.length) % this.#lines.length;
      this.#moveTo(centre);
    } else if (event.key === "+") {
      this.#zoom([(places[0] + centre) / 2, (centre + places.at(-1)) / 2]);
    } else if (event.key === "-") this.#zoom(null);
    else if (event.key === "Enter") this.#choosePoint();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  // Without a cursor, the legend gives each line's latest value.
  #moveTo(cursor) {
    this.#cursor = cursor;
    const isCrowded = this.#lines.length > LEGEND_LINES;
    const pointedAt = cursor === null ? [] : this.#lines.slice(this.#focus, this.#focus + 1);
    const entries = [];
    const marks = [];
    for (const line of isCrowded ? pointedAt : this.#lines) {
      const [x, y] = cursor === null ? line.points.at(-1) : nearest(line.points, cursor);
      const value = element("strong", {}, y === null ? "NaN" : formatNumber(y));
      const place = cursor === null ? "" : ` at ${this.#data.axis} ${formatNumber(x)}`;
      entries.push(
        element("span", {}, swatch(line), line.label ? ` ${line.label}: ` : " ", value, place),
      );
      if (isCrowded)
        marks.push(shape("path", { ...stroke(line, "rjw-bold"), d: this.#path(line.points) }));
      if (cursor !== null && this.#isDrawable(y)) {
        const [cx, cy] = [this.#x.at(x), this.#y.at(y)];
        marks.push(shape("circle", { style: paint(line.colour), cx, cy, r: 3.5 }));
      }
    }
    this.#legend.replaceChildren(...entries);
    this.#marks.replaceChildren(...marks);
  }
}
