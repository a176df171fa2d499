// Maps values to pixels, and chooses round ticks.

export function formatNumber(value) {
  if (Number.isInteger(value) && Math.abs(value) < 1e9) return value.toLocaleString("en");
  const isPlain = Math.abs(value) >= 1e-3 && Math.abs(value) < 1e5;
  return isPlain ? String(+value.toPrecision(4)) : value.toExponential(2).replace(/\.?0+e/, "e");
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

export function formatTick(value) {
  return Math.abs(value) >= 1e4 && Math.abs(value) < 1e15
    ? compact.format(value)
    : formatNumber(value);
}

function roundTicks(least, most, leastStep) {
  const rough = (most - least) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].find((n) => n * power >= rough) * power, leastStep);
  const first = Math.ceil(least / step);
  const length = Math.min(Math.floor(most / step + 1e-9) - first + 1, 10);
  return Array.from({ length }, (_, index) => +((first + index) * step).toPrecision(12));
}

export function scale(values, [start, end], { isLog = false, margin = 0 } = {}) {
  const project = isLog ? Math.log10 : Number;
  let [least, most] = [Math.min(...values), Math.max(...values)].map(project);
  if (!values.length) [least, most] = [0, 1];
  const padding = most === least ? Math.abs(most) / 10 || 1 : (most - least) * margin;
  [least, most] = [least - padding, most + padding];
  let ticks = roundTicks(least, most, !isLog && values.every(Number.isInteger) ? 1 : 0);
  if (isLog && most - least > 2) ticks = roundTicks(least, most, 1).map((n) => 10 ** n);
  else if (isLog) ticks = [...new Set(ticks.map((n) => +(10 ** n).toPrecision(2)))];
  const at = (value) => start + ((project(value) - least) / (most - least)) * (end - start);
  return { at, ticks };
}
