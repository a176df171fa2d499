// One metric's chart, with a value under the pointer or the keyboard's cursor.

import { formatNumber, formatTick, scale } from "./chart_scale.js";
import { clamp, element, setText, tool } from "./dom.js";

const HEIGHT = 132;
const [LEFT, RIGHT, TOP, BOTTOM] = [50, 14, 6, 32];
// Lines differ in more than colour.
const DASHES = ["", "6 3", "2 2", "8 3 2 3"];

function shape(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function stroke(index) {
  return {
    class: `rjw-stroke rjw-series-${index}`,
    "stroke-dasharray": DASHES[index % DASHES.length],
  };
}

function nearest(points, place) {
  return points.reduce((best, each) =>
    Math.abs(each[0] - place) < Math.abs(best[0] - place) ? each : best,
  );
}

export class Chart {
  #data;
  #x;
  #y;
  #isLog = false;
  #cursor = null;
  #title = element("strong");
  #legend = element("div", { class: "rjw-legend" });
  #marks = shape("g");
  #svg = shape("svg", { height: HEIGHT, role: "img", tabindex: 0 });
  #logSwitch = tool("log", () => this.#flip());
  #sizes = new ResizeObserver(() => this.#draw());

  constructor() {
    this.#svg.addEventListener("pointermove", ({ offsetX }) => this.#pointAt(offsetX));
    this.#svg.addEventListener("keydown", (event) => this.#onKey(event));
    for (const type of ["pointerleave", "blur"])
      this.#svg.addEventListener(type, () => this.#moveTo(null));
    const heading = element("div", { class: "rjw-chart-heading" }, this.#title, this.#logSwitch);
    this.node = element("div", { class: "rjw-chart" }, heading, this.#svg, this.#legend);
    this.#sizes.observe(this.#svg);
  }

  show(data) {
    this.#data = data;
    setText(this.#title, data.name);
    this.#svg.setAttribute("aria-label", `Chart of ${data.name} by ${data.axis}`);
    this.#logSwitch.setAttribute("aria-label", `Log scale for ${data.name}`);
    this.#draw();
  }

  close() {
    this.#sizes.disconnect();
  }

  get #places() {
    return [...new Set(this.#data.lines.flatMap(({ points }) => points.map(([x]) => x)))].sort(
      (a, b) => a - b,
    );
  }

  #isDrawable(value) {
    return value !== null && (value > 0 || !this.#isLog);
  }

  #flip() {
    this.#isLog = !this.#isLog;
    this.#draw();
  }

  #draw() {
    const { lines, axis } = this.#data;
    const [right, bottom] = [Math.max(this.#svg.clientWidth, 200) - RIGHT, HEIGHT - BOTTOM];
    const values = lines
      .flatMap(({ points }) => points.map(([, y]) => y))
      .filter((y) => this.#isDrawable(y));
    const x = scale(this.#places, [LEFT, right]);
    const y = scale(values, [bottom, TOP], { isLog: this.#isLog, margin: 0.06 });
    [this.#x, this.#y] = [x, y];
    const label = (text, attributes) =>
      shape("text", { "text-anchor": "middle", ...attributes }, text);
    this.#logSwitch.setAttribute("aria-pressed", this.#isLog);
    this.#svg.replaceChildren(
      shape("path", {
        class: "rjw-gridlines",
        d: y.ticks.map((n) => `M${LEFT} ${y.at(n)}H${right}`).join(""),
      }),
      shape("path", { class: "rjw-axes", d: `M${LEFT} ${TOP}V${bottom}H${right}` }),
      ...y.ticks.map((n) =>
        label(formatTick(n), { x: LEFT - 5, y: y.at(n) + 3, "text-anchor": "end" }),
      ),
      ...x.ticks.map((n) => label(formatTick(n), { x: x.at(n), y: bottom + 14 })),
      label(axis, { x: (LEFT + right) / 2, y: HEIGHT - 4 }),
      ...lines.map(({ points }, index) =>
        shape("path", { ...stroke(index), d: this.#path(points) }),
      ),
      this.#marks,
    );
    this.#moveTo(this.#cursor);
  }

  // A value that cannot be drawn lifts the pen. "h0" makes a lone point a dot.
  #path(points) {
    let isDown = false;
    const steps = points.map(([x, y]) => {
      const wasDown = isDown;
      isDown = this.#isDrawable(y);
      const place = isDown && `${this.#x.at(x).toFixed(1)} ${this.#y.at(y).toFixed(1)}`;
      return !isDown ? "" : wasDown ? `L${place}` : `M${place}h0`;
    });
    return steps.join("");
  }

  #pointAt(pixel) {
    this.#moveTo(
      nearest(
        this.#places.map((place) => [this.#x.at(place), place]),
        pixel,
      )[1],
    );
  }

  #onKey(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!step) return;
    event.preventDefault();
    const places = this.#places;
    const index = this.#cursor === null ? places.length : places.indexOf(this.#cursor);
    this.#moveTo(places[clamp(index + step, 0, places.length - 1)]);
  }

  // Without a cursor, the legend gives each line's latest value.
  #moveTo(cursor) {
    this.#cursor = cursor;
    const { lines, axis } = this.#data;
    const chosen = lines.map(({ points }) =>
      cursor === null ? points.at(-1) : nearest(points, cursor),
    );
    const entries = chosen.map(([x, y], index) => {
      const sample = shape("svg", { width: 18, height: 8, "aria-hidden": true });
      sample.append(shape("path", { ...stroke(index), d: "M1 4H17" }));
      const value = element("strong", {}, y === null ? "NaN" : formatNumber(y));
      const place = cursor === null ? "" : ` at ${axis} ${formatNumber(x)}`;
      return element("span", {}, sample, ` ${lines[index].label} `, value, place);
    });
    this.#legend.replaceChildren(...entries);
    const dots = chosen.map(([x, y], index) =>
      this.#isDrawable(y) && cursor !== null
        ? shape("circle", {
            class: `rjw-series-${index}`,
            cx: this.#x.at(x),
            cy: this.#y.at(y),
            r: 3.5,
          })
        : "",
    );
    this.#marks.replaceChildren(...dots);
  }
}
