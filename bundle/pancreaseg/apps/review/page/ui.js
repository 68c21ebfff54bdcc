// What both pages share: messages, a case's tags, the task queue, navigation and key bindings.

import { tabState } from "./storage.js";

const PHASE_LABELS = { none: "no contrast" };
const REPEATABLE_ACTIONS = new Set(["ArrowUp", "ArrowDown", "[", "]", "+", "=", "-"]);

export const getElement = (id) => document.getElementById(id);
export const getButton = (key) => document.querySelector(`button[data-key="${key}"]`);
export const getCaseUrl = (name) => `/case?${new URLSearchParams({ name })}`;
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** Say what the last action did. */
export function showStatus(text) {
  getElement("status").textContent = text;
}

/** Show a refusal or a warning until the next action. */
export function showAlert(text) {
  getElement("alert").textContent = text;
}

function createTag(text, className = "") {
  return Object.assign(document.createElement("span"), { textContent: text, className: `tag ${className}` });
}

export const getCaseState = (summary) => (summary.error ? "error" : (summary.verdict ?? "unreviewed"));
export const STATE_LABELS = {
  unreviewed: "to review",
  accepted: "accepted",
  corrected: "corrected",
  rejected: "rejected",
  error: "cannot be shown",
};

/** Fill `element` with the case's verdict, volume, confidence and flags, all as text. */
export function renderTags(element, summary) {
  const state = getCaseState(summary);
  const tags = [createTag(STATE_LABELS[state], `verdict ${state}`)];
  if (summary.volume_ml != null) tags.push(createTag(`${summary.volume_ml.toFixed(1)} mL`, "volume"));
  if (summary.confidence != null) tags.push(createTag(`confidence ${summary.confidence.toFixed(2)}`));
  if (summary.phase) tags.push(createTag(PHASE_LABELS[summary.phase] ?? summary.phase));
  if (!["model", summary.verdict].includes(summary.mask_source)) tags.push(createTag(`${summary.mask_source} mask`));
  element.replaceChildren(...tags, ...summary.flags.map((flag) => createTag(flag.replaceAll("_", " "), "flag")));
}

let lastTask = Promise.resolve();
let pendingTaskCount = 0;

/** Run `task` after those before it, and show its error. */
export function enqueueTask(task) {
  pendingTaskCount++;
  document.body.ariaBusy = "true";
  showAlert("");
  lastTask = lastTask
    .then(task)
    .catch((error) => showAlert(error.message))
    .finally(() => {
      pendingTaskCount--;
      document.body.ariaBusy = String(pendingTaskCount > 0);
    });
}

/** Load another page, which shows `status`. The promise never settles, so no queued task runs on this page. */
export function navigateTo(url, status = "") {
  tabState.set("status", status);
  location.assign(url);
  return new Promise(() => {});
}

/** Return a name such as "a", "Escape" or "Ctrl+Shift+z". The Command key counts as Ctrl. */
function getShortcut(event) {
  const isLetter = /^[a-z]$/i.test(event.key);
  const modifiers = { Ctrl: event.ctrlKey || event.metaKey, Alt: event.altKey, Shift: isLetter && event.shiftKey };
  const pressed = Object.keys(modifiers).filter((name) => modifiers[name]);
  return [...pressed, isLetter ? event.key.toLowerCase() : event.key].join("+");
}

/** Bind each action to its shortcut, and to any button with that data-key. A held key or a double click acts once. */
export function bindActions(actions) {
  addEventListener("keydown", (event) => {
    const shortcut = getShortcut(event);
    const isTyping = event.target.matches("input[type=search], select");
    const activatesControl = shortcut === "Enter" && event.target.matches("button, a");
    if (isTyping || activatesControl || getElement("help").open || !Object.hasOwn(actions, shortcut)) return;
    event.preventDefault();
    if (!event.repeat || REPEATABLE_ACTIONS.has(shortcut)) actions[shortcut]();
  });
  addEventListener("click", (event) => {
    const button = event.target.closest("button[data-key]");
    if (!button || !Object.hasOwn(actions, button.dataset.key)) return;
    if (event.detail > 0) button.blur(); // after a pointer click, Enter and Space must not press it again
    if (event.detail < 2 || !("once" in button.dataset)) actions[button.dataset.key]();
  });
}

bindActions({ "?": () => getElement("help").showModal() });
showStatus(tabState.pop("status") ?? "");
addEventListener("pageshow", (event) => event.persisted && location.reload()); // a cached page has stale verdicts
