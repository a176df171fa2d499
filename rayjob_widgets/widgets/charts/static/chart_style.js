// How a run's line looks, the same in each chart and in the leaderboard.

const THEME_COLOURS = 8;
const GOLDEN_ANGLE = 137.5;
// Lines differ in more than colour.
const DASHES = ["", "6 3", "2 2", "8 3 2 3"];

export function shape(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export function paint(colour) {
  return colour < THEME_COLOURS
    ? `color: var(--rjw-series-${colour})`
    : `color: oklch(${colour % 2 ? 0.58 : 0.7} 0.15 ${(colour * GOLDEN_ANGLE) % 360})`;
}

export function stroke({ colour, dash = colour }, extraClass = "") {
  return {
    class: `rjw-stroke ${extraClass}`.trim(),
    style: paint(colour),
    "stroke-dasharray": DASHES[dash % DASHES.length],
  };
}

export function swatch(line) {
  const sample = shape("path", { ...stroke(line), d: "M1 4H17" });
  return shape("svg", { width: 18, height: 8, "aria-hidden": true }, sample);
}
