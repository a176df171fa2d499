// Maps values to pixels, and chooses round ticks.

// By their digits. Making one takes far longer than using it.
const numberFormats = [];

export function formatNumber(value, digits = 7) {
  const size = Math.abs(value);
  if (value && (size < 1e-4 || size >= 1e15))
    return value.toExponential(digits - 1).replace(/\.?0+e/, "e");
  const maximumSignificantDigits = Math.max(digits, Math.ceil(Math.log10(size + 1)));
  numberFormats[maximumSignificantDigits] ??= new Intl.NumberFormat("en", {
    maximumSignificantDigits,
  });
  return numberFormats[maximumSignificantDigits].format(value);
}

// As short as they can be while each still says its value.
export function formatTicks(ticks) {
  const isRound = ticks.every((tick) => +tick.toPrecision(4) === tick);
  const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
  return ticks.map((tick) =>
    isRound && Math.abs(tick) >= 1e4 && Math.abs(tick) < 1e15
      ? compact.format(tick)
      : formatNumber(tick, 12),
  );
}

// An exponential moving average, corrected so that it does not start from zero.
export function smoothed(points, weight) {
  let [sum, total] = [0, 0];
  return points.map(([x, y]) => {
    if (y === null) return [x, y];
    [sum, total] = [sum * weight + y, total * weight + 1];
    return [x, sum / total];
  });
}

function roundTicks(least, most, leastStep) {
  const rough = (most - least) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].find((n) => n * power >= rough) * power, leastStep);
  const first = Math.ceil(least / step);
  const length = Math.min(Math.floor(most / step + 1e-9) - first + 1, 10);
  const ticks = Array.from({ length }, (_, index) => +((first + index) * step).toPrecision(12));
  return [...new Set(ticks)];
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
  const valueAt = (pixel) => least + ((pixel - start) / (end - start)) * (most - least);
  return { at, valueAt, ticks };
}
