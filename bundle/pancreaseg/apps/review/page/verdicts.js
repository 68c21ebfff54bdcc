// Verdicts, and their undo history, which the gallery and the case pages of one tab share.

import { getJson, postJson } from "./api.js";
import { tabState } from "./storage.js";
import { STATE_LABELS } from "./ui.js";

// An entry holds the case's `summary` after a change, and the `verdict` that would revert the change.
const UNDO_STACK = "undoStack";
const REDO_STACK = "redoStack";

const getEntries = (stack) => tabState.get(stack, []);
const pushEntry = (stack, entry) => tabState.set(stack, [...getEntries(stack), entry]);
const describeVerdict = (verdict) => `“${STATE_LABELS[verdict ?? "unreviewed"]}”`;

/** The server reads "accepted" on a corrected mask as "corrected". */
function postVerdict(summary, verdict) {
  return postJson("verdict", summary, { verdict: verdict === "corrected" ? "accepted" : verdict });
}

export const canUndoVerdict = () => getEntries(UNDO_STACK).length > 0;
export const canRedoVerdict = () => getEntries(REDO_STACK).length > 0;
export const clearVerdictRedo = () => tabState.set(REDO_STACK, []);
export const describeChange = (summary) => `Marked ${summary.name} as ${summary.verdict}. Press U to undo.`;

/**
 * Record a verdict, and return the case's new summary. If another tab has changed only the verdict, call `onRefresh`
 * with the present summary and throw, so that the user can decide again.
 */
export async function setVerdict(summary, verdict, onRefresh) {
  const updated = await postVerdict(summary, verdict).catch(async (error) => {
    const present = error.isConflict ? await getJson("case", summary) : null;
    if (present?.mask_digest !== summary.mask_digest) throw error;
    onRefresh(present);
    throw new Error(`Another tab has set ${summary.name} to ${describeVerdict(present.verdict)}. Nothing was changed.`);
  });
  const last = getEntries(UNDO_STACK).at(-1)?.summary;
  const isRepeat = last?.name === updated.name && last.revision === updated.revision; // one undo reverts both
  if (!isRepeat) pushEntry(UNDO_STACK, { summary: updated, verdict: summary.verdict });
  clearVerdictRedo();
  return updated;
}

/** Save a correction, and return the case's new summary. Earlier verdicts on the case were on another mask. */
export async function saveCorrection(summary, edits) {
  const updated = await postJson("save", summary, { edits });
  const otherEntries = getEntries(UNDO_STACK).filter((entry) => entry.summary.name !== summary.name);
  tabState.set(UNDO_STACK, [...otherEntries, { summary: updated, verdict: null }]);
  clearVerdictRedo();
  return updated;
}

/** Revert the last entry of `source`. It is dropped if the case has changed since, and kept if the request fails. */
async function revertEntry(source, target, verb) {
  const entries = getEntries(source);
  const entry = entries.pop();
  const summary = await postVerdict(entry.summary, entry.verdict).catch((error) => {
    if (error.isConflict) tabState.set(source, entries);
    throw error;
  });
  tabState.set(source, entries);
  pushEntry(target, { summary, verdict: entry.summary.verdict });
  const change = `from ${describeVerdict(entry.summary.verdict)} to ${describeVerdict(summary.verdict)}`;
  const note = entry.summary.verdict === "corrected" ? " The saved correction is still its mask." : "";
  return { summary, status: `${verb}: ${summary.name} went ${change}.${note}` };
}

export async function undoVerdict() {
  if (!canUndoVerdict()) throw new Error("There is nothing to undo.");
  return revertEntry(UNDO_STACK, REDO_STACK, "Undone");
}

export async function redoVerdict() {
  if (!canRedoVerdict()) throw new Error("There is nothing to redo.");
  return revertEntry(REDO_STACK, UNDO_STACK, "Redone");
}
