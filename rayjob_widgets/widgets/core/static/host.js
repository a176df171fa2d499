// What every script needs from the page that hosts it. See hosted.py and busy_kernel.py.

const URGENT_MESSAGE_TYPE = "rayjob_widgets_urgent";

export function kernelOf(model) {
  return model.widget_manager?.kernel;
}

// Sends by the usual way, which waits for a running cell, and by the control channel, which
// does not. The kernel acts on whichever comes first. Returns whether both were open.
export function sendUrgently(model, content) {
  const { id: host, is_reachable: isReachable } = model.get("host");
  const message = { ...content, once: String(Math.random()) };
  model.send(message);
  const kernel = kernelOf(model);
  if (!isReachable || !kernel?.sendControlMessage) return false;
  const header = {
    msg_id: `rjw-${message.once}`,
    msg_type: URGENT_MESSAGE_TYPE,
    session: kernel.clientId,
    username: kernel.username,
    date: new Date().toISOString(),
    version: "5.3",
  };
  const envelope = { channel: "control", header, parent_header: {}, metadata: {}, buffers: [] };
  try {
    kernel.sendControlMessage({ ...envelope, content: { host, message } });
    return true;
  } catch {
    return false;
  }
}

// A model that took anywidget over 2 s to load drops every message from then on. By the time of
// a view it has loaded, so its messages can go straight to the class below anywidget's.
async function restoreHearing(model) {
  const inner = await model.widget_manager?.get_model(model.get("host").id);
  try {
    await inner?._handle_comm_msg({ content: { data: { method: "nothing" } } });
  } catch {
    const base = Object.getPrototypeOf(Object.getPrototypeOf(inner));
    inner.comm.on_msg(base._handle_comm_msg.bind(inner));
    inner.comm.send({ method: "request_state" }, {});
  }
}

// The kernel stands by while no page is visible, but only if it can be woken during a cell.
function reportPresence(model, signal) {
  if (!model.get("host").is_reachable || !kernelOf(model)) return;
  const view = String(Math.random());
  const report = () => {
    const isVisible = !document.hidden && !signal.aborted;
    sendUrgently(model, { type: "presence", view, is_visible: isVisible });
  };
  document.addEventListener("visibilitychange", report, { signal });
  addEventListener("pagehide", () => model.send({ type: "presence", view }), { signal });
  signal.addEventListener("abort", report);
  report();
}

// Returns a function that says why a request, sent at a time, has no answer yet.
function watchKernel(model, signal) {
  const kernel = kernelOf(model);
  let isInCell = kernel?.status === "busy";
  let heardAt = 0;
  const onMessage = (_, { header, parent_header: request, content }) => {
    if (header.msg_type !== "status") return;
    if (request.msg_type === "execute_request") isInCell = content.execution_state === "busy";
    if (request.msg_type === "comm_msg" && request.session === kernel.clientId)
      heardAt = Date.now();
  };
  kernel?.iopubMessage.connect(onMessage);
  signal.addEventListener("abort", () => kernel?.iopubMessage.disconnect(onMessage));
  return (sentAt) =>
    isInCell && kernel.status === "busy" && heardAt < sentAt
      ? "Got it. This happens when the running cell ends."
      : "Working…";
}

export function hosted(draw) {
  return {
    async render({ model, el }) {
      await restoreHearing(model);
      const lifetime = new AbortController();
      const erase = draw({ model, el, waitNote: watchKernel(model, lifetime.signal) });
      reportPresence(model, lifetime.signal);
      return () => {
        erase?.();
        lifetime.abort();
      };
    },
  };
}
