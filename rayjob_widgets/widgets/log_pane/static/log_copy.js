// The text that Copy takes from a log. It comes from the rows, since a page drops empty ones.

function counted(count) {
  return `${count.toLocaleString()} ${count === 1 ? "line" : "lines"}`;
}

function cut(lines, [first, last]) {
  const isWhole = lines.length > last.position - first.position;
  const ended = isWhole ? [...lines.slice(0, -1), lines.at(-1).slice(0, last.offset)] : lines;
  return ended.join("\n").slice(first.offset);
}

// Null unless the browser holds all its rows.
export function heldText(rows, range) {
  const lines = [];
  for (let at = range[0].position; at <= range[1].position; at++) {
    if (!rows.at(at)) return null;
    lines.push(rows.at(at).text);
  }
  return cut(lines, range);
}

// Returns the text or null, and a note on what it is. `ask` fetches rows from the kernel.
export async function textToCopy(rows, range, ask) {
  if (!range) {
    if (rows.isFiltered && rows.state.is_scanning)
      return [null, "Nothing was copied, since the filter is still scanning."];
    const lines = [];
    for (let at = rows.state.total - 1; rows.at(at); at--) lines.push(rows.at(at).text);
    const count = counted(lines.length);
    const isAll = lines.length === rows.state.total;
    const note = isAll ? `Copied ${count}.` : `Copied the last ${count}; Save has all.`;
    return [`${lines.reverse().join("\n")}\n`, note];
  }
  const held = heldText(rows, range);
  if (held !== null) return [held, "Copied the selection."];
  const count = range[1].position - range[0].position + 1;
  const { lines } = await ask({ type: "text", start: range[0].position, count });
  const part = `the first ${counted(lines.length)} of the selection; Save has all`;
  return [cut(lines, range), `Copied ${lines.length < count ? part : "the selection"}.`];
}
