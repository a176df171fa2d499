// Shows a browser notification when the job ends, if the user has asked for one. As the status
// panel's script, it also keeps the dashboard's link working.

import { setText, tool } from "../../core/static/dom.js";
import { hosted } from "../../core/static/host.js";
import { keepLinksWorking } from "./dashboard_link.js";

function render({ model, el }) {
  let awaited = null;
  let wasRefused = false;
  const button = tool("", toggle, { extraClass: "rjw-loaded rjw-notify" });
  el.append(button);

  async function toggle() {
    const { job } = model.get("state");
    wasRefused = !awaited && (await Notification.requestPermission()) === "denied";
    awaited = !awaited && Notification.permission === "granted" ? job : null;
    update();
  }

  function update() {
    const { job, outcome, reason } = model.get("state");
    if (awaited === job && outcome)
      new Notification(`${outcome}: ${job}`, { body: reason, tag: job });
    if (awaited !== job || outcome) awaited = null;
    const isPossible = "Notification" in window && window.isSecureContext;
    button.hidden = !isPossible || !job || Boolean(outcome);
    button.disabled = wasRefused;
    button.setAttribute("aria-pressed", Boolean(awaited));
    setText(button, button.disabled ? "Notifications are blocked" : "Notify me");
  }

  model.on("change:state", update);
  update();
  const lifetime = new AbortController();
  keepLinksWorking(el, lifetime.signal);
  return () => {
    lifetime.abort();
    model.off("change:state", update);
  };
}

export default hosted(render);
