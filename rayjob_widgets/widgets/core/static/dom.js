// Builds an element. Children that are strings become text, never markup.
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

export function tool(text, onclick, { label = text, extraClass = "" } = {}) {
  const named = label === text ? {} : { "aria-label": label, title: label };
  return element(
    "button",
    { type: "button", class: `rjw-tool ${extraClass}`.trim(), onclick, ...named },
    text,
  );
}

export function toolGroup(...tools) {
  return element("span", { class: "rjw-tools" }, ...tools);
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function clamp(value, least, most) {
  return Math.max(least, Math.min(value, most));
}
