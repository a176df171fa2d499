// A chart for each metric, of which the first few show.

import { Chart } from "./chart.js";
import { element, setText, tool } from "./dom.js";
import { hosted } from "./host.js";

const SHOWN_AT_FIRST = 3;

function render({ model, el }) {
  const charts = new Map();
  let showsAll = false;
  const grid = element("div", { class: "rjw-chart-grid" });
  const more = tool("", toggle);
  const root = element("div", { class: "rjw-loaded rjw-chart-set" }, grid, more);
  el.append(root);

  function toggle() {
    showsAll = !showsAll;
    update();
  }

  function update() {
    const all = model.get("state").charts ?? [];
    const shown = showsAll ? all : all.slice(0, SHOWN_AT_FIRST);
    for (const [name, chart] of charts) {
      if (shown.some((data) => data.name === name)) continue;
      chart.close();
      chart.node.remove();
      charts.delete(name);
    }
    shown.forEach((data, index) => {
      if (!charts.has(data.name)) charts.set(data.name, new Chart());
      const chart = charts.get(data.name);
      if (grid.children[index] !== chart.node)
        grid.insertBefore(chart.node, grid.children[index] ?? null);
      chart.show(data);
    });
    root.hidden = !all.length;
    more.hidden = all.length <= SHOWN_AT_FIRST;
    setText(more, showsAll ? "Fewer charts" : `All ${all.length} charts`);
  }

  model.on("change:state", update);
  update();
  return () => {
    model.off("change:state", update);
    for (const chart of charts.values()) chart.close();
  };
}

export default hosted(render);
