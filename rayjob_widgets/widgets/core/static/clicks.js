// Acknowledges a click that the kernel is too busy to take, and smooths over what stock
// widgets lack. It works on the widget that contains it.

import { hosted, kernelOf, sendUrgently } from "./host.js";

const BUSY_AFTER_MS = 400;
const GIVE_UP_MS = 3000;
const TYPING_PAUSE_MS = 500;

function describeToggle(button) {
  button.setAttribute("aria-expanded", button.classList.contains("rjw-open"));
}

// The job or cluster that the user sees beside a button. See `JobWidget._act`.
function subjectOf(button) {
  const part = button.closest(".rjw-warm, .rjw-status");
  return part?.querySelector("[data-subject]")?.dataset.subject ?? null;
}

function render({ model, el, waitNote }) {
  const listeners = new AbortController();
  const waiting = new Map();
  let released = null;
  let typingTimer;
  const toggles = new MutationObserver((changes) => {
    for (const { target } of changes) describeToggle(target);
  });

  const note = document.createElement("div");
  note.className = "rjw-loaded rjw-busy-note";
  note.setAttribute("aria-live", "polite");
  el.append(note);

  // Resolves once the kernel has dealt with all that was sent before.
  function ping(request = {}) {
    return new Promise((resolve) => {
      const id = String(Math.random());
      waiting.set(id, resolve);
      model.send({ ...request, id });
      const sentAt = Date.now();
      let idleSince = sentAt;
      const timer = setInterval(() => {
        if (!waiting.has(id)) return clearInterval(timer);
        if (kernelOf(model)?.status !== "idle") {
          idleSince = Date.now();
          note.textContent = waitNote(sentAt);
        } else if (Date.now() > idleSince + GIVE_UP_MS) onPong({ id }); // The answer is lost.
      }, BUSY_AFTER_MS);
    });
  }

  function onMessage(message) {
    if (message.focus) focusWhenDrawn(message.focus, Date.now() + GIVE_UP_MS);
    else onPong(message);
  }

  function focusWhenDrawn(key, deadline) {
    const root = el.closest(".rjw");
    if (!root?.contains(document.activeElement) && document.activeElement !== document.body) return;
    const inputs = root?.querySelectorAll(`.rjw-key-${key} :is(input, textarea, select)`) ?? [];
    const input = [...inputs].find((candidate) => candidate.offsetParent);
    if (input) input.focus();
    else if (Date.now() < deadline) requestAnimationFrame(() => focusWhenDrawn(key, deadline));
  }

  function onPong({ id, code = null }) {
    waiting.get(id)?.(code);
    waiting.delete(id);
    if (!waiting.size) note.textContent = "";
  }

  async function onClick(event) {
    const pressed = event.target.closest("[data-press]")?.dataset.press;
    if (pressed && !sendUrgently(model, { pressed })) return ping();
    const button = event.target.closest("button.widget-button");
    if (!button || button === released) return;
    const urgent = button.className.match(/rjw-urgent-(\w+)/)?.[1];
    if (urgent) {
      event.stopPropagation();
      return sendUrgently(model, { button: urgent }) || ping();
    }
    if (button.matches(".rjw-stop, .rjw-copy")) {
      event.stopPropagation();
      return button.matches(".rjw-stop") ? stop(button) : copy(button);
    }
    // A second click on a button that is still waiting would act twice.
    const isRepeat = button.classList.contains("rjw-pending");
    // A field holds back its edits while the kernel is busy, so Submit waits for them.
    const mustWait = button.classList.contains("rjw-submit");
    if (isRepeat || mustWait) event.stopPropagation();
    if (isRepeat) return;
    button.classList.add("rjw-pending");
    await ping({ subject: subjectOf(button) });
    button.classList.remove("rjw-pending");
    if (mustWait) {
      released = button;
      button.click();
      released = null;
    }
  }

  function stop(button) {
    button.parentElement.querySelector(".rjw-toggle.mod-active")?.click(); // Closes the question.
    if (!sendUrgently(model, { type: "stop", subject: subjectOf(button) })) ping();
  }

  async function copy(button) {
    const code = await ping({ wants_code: true }); // What is on show may predate the last edit.
    if (code === null) return;
    try {
      await navigator.clipboard.writeText(code);
      button.dataset.note = "done";
    } catch {
      getSelection().selectAllChildren(button.closest(".rjw-section").querySelector(".rjw-code"));
      button.dataset.note = "press Ctrl+C";
    }
    setTimeout(() => delete button.dataset.note, 3000);
  }

  function onKeyDown(event) {
    const isPlainEnter = event.key === "Enter" && !event.shiftKey && !event.isComposing;
    const row = event.target.closest(".rjw-top, .rjw-new-target, .rjw-load");
    if (isPlainEnter && row && event.target.matches("input, textarea")) {
      event.preventDefault();
      const submit = row.querySelector(".rjw-submit");
      submit.focus(); // Leaving the field sends its text.
      submit.click();
    }
  }

  // A field's value is sent only when it is left. To be checked sooner, it goes as a message.
  function onInput({ target }) {
    const field = target.closest(".rjw-field")?.className.match(/rjw-key-(\w+)/)?.[1];
    if (!field || target.matches("select")) return;
    clearTimeout(typingTimer);
    typingTimer = setTimeout(() => {
      if (document.activeElement === target) model.send({ field, draft: target.value });
    }, TYPING_PAUSE_MS);
  }

  function onFocus(event) {
    // Or else JupyterLab takes keys such as Enter and "d" for its own commands. The mark
    // must be on the focused element itself.
    event.target.dataset.lmSuppressShortcuts = "true";
    const root = el.closest(".rjw");
    toggles.disconnect();
    for (const button of root.querySelectorAll(".rjw-tab, .rjw-disclosure")) {
      describeToggle(button);
      toggles.observe(button, { attributeFilter: ["class"] });
    }
  }

  function listen(type, handler) {
    const whenOurs = (event) => {
      const root = el.closest(".rjw");
      if (root && event.target.closest?.(".rjw") === root) handler(event);
    };
    document.addEventListener(type, whenOurs, { capture: true, signal: listeners.signal });
  }

  model.on("msg:custom", onMessage);
  listen("click", onClick);
  listen("keydown", onKeyDown);
  listen("input", onInput);
  listen("focusin", onFocus);
  return () => {
    listeners.abort();
    toggles.disconnect();
    clearTimeout(typingTimer);
    model.off("msg:custom", onMessage);
  };
}

export default hosted(render);
