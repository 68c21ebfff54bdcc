// The page of one case: its edits, saving them, its verdict, and moving to another case.

import { getHu, getJson, postJson } from "./api.js";
import { EditHistory } from "./edit_history.js";
import { Mask } from "./mask.js";
import { Plane } from "./plane.js";
import { bindPointer } from "./pointer.js";
import { Scene } from "./scene.js";
import { tabState } from "./storage.js";
import { bindToolbar, bindUncertainty, setOverlaysVisible } from "./toolbar.js";
import * as ui from "./ui.js";
import * as verdicts from "./verdicts.js";

let summary = { name: new URLSearchParams(location.search).get("name") };
let listedNames = [];
let scene = null;
let editHistory = null;
let pendingEditCount = 0;
let inferenceCount = 0; // of the edits that have ended in a way that the user could not foresee
let hasFailedEdit = false;
let isLeaving = false;

const fetchMask = async (edits) => new Mask(await postJson("mask", summary, { edits }));

function render() {
  const { edits, mask, undoneEdits, hasChanges, hasBeenUsed } = editHistory;
  scene.update({ mask, edits });
  ui.renderTags(ui.getElement("tags"), { ...summary, volume_ml: mask.volumeMl });
  ui.getElement("unsaved").textContent = hasChanges ? ui.formatCount(edits.length, "unsaved edit") : "";
  ui.getButton("s").disabled = !hasChanges;
  ui.getButton("z").disabled = !edits.length && (hasBeenUsed || !verdicts.canUndoVerdict());
  ui.getButton("y").disabled = !undoneEdits.length && (hasChanges || !verdicts.canRedoVerdict());
}

function setSummary(updated) {
  summary = updated;
  render();
}

/** Go to the named case, or to the gallery if `name` is undefined. */
async function leaveCase(name, status) {
  if (editHistory?.hasChanges && !confirm(`Discard the unsaved edits of ${summary.name}?`)) return;
  isLeaving = true;
  await ui.navigateTo(name === undefined ? "/" : ui.getCaseUrl(name), status);
}

async function openAdjacentCase(offset) {
  const name = listedNames[listedNames.indexOf(summary.name) + offset];
  if (name === undefined) throw new Error(`This is the ${offset > 0 ? "last" : "first"} case of the list.`);
  await leaveCase(name);
}

/** After the last case, no row of the gallery is selected, so that one key press too many changes nothing. */
async function openNextUnreviewedCase() {
  const { cases } = await getJson("cases");
  const unreviewed = new Set(cases.filter((other) => ui.getCaseState(other) === "unreviewed").map(({ name }) => name));
  const next = listedNames.slice(listedNames.indexOf(summary.name) + 1).find((name) => unreviewed.has(name));
  tabState.set("openedCase", { name: summary.name, isSelected: false });
  await leaveCase(next, verdicts.describeChange(summary));
}

function describeUnchangedMask({ kind, adds }) {
  if (kind === "spread") return "The spread changed nothing.";
  if (adds) return "Nothing changed: that is already inside the outline. To remove, right-click or hold Ctrl or Alt.";
  return "Nothing changed: that is already outside the outline.";
}

function submitEdit(edit) {
  pendingEditCount++;
  ui.enqueueTask(async () => {
    try {
      const description = await editHistory.add(edit);
      ui.showStatus(description ? `Applied a ${description}.` : describeUnchangedMask(edit));
      if (editHistory.mask.warning) ui.showAlert(editHistory.mask.warning);
      if (description) verdicts.clearVerdictRedo();
      if (description && edit.kind !== "stroke") inferenceCount++;
    } catch (error) {
      hasFailedEdit = true;
      inferenceCount++;
      throw error;
    } finally {
      pendingEditCount--;
      scene.strokes.delete(edit);
      setOverlaysVisible(scene, true);
      render();
    }
  });
}

/** Queue a task that records the mask. It is refused if the mask may not be what the user saw or intended. */
function enqueueCommit(task) {
  if (scene.isDrawing) return;
  const seenInferenceCount = inferenceCount;
  ui.enqueueTask(async () => {
    if (hasFailedEdit) {
      hasFailedEdit = false;
      throw new Error("Nothing was recorded, because an edit failed. Repeat the edit, or press again to go without.");
    }
    if (inferenceCount !== seenInferenceCount) {
      throw new Error("Nothing was recorded, because the last edit had not been shown yet. Look, and press again.");
    }
    await task();
  });
}

async function saveEdits() {
  if (!editHistory.hasChanges) return ui.showStatus("There is no change to save.");
  const isAsShown = await editHistory.verify();
  render();
  if (!isAsShown) throw new Error("The server now gives another result for these edits. Look, and save again.");
  const updated = await verdicts.saveCorrection(summary, editHistory.edits);
  editHistory.markSaved();
  setSummary(updated);
  ui.showStatus(`Saved the correction of ${summary.name}.`);
  if (updated.warning) throw new Error(updated.warning);
}

async function judgeCase(verdict) {
  if (editHistory.hasChanges && verdict === "rejected") throw new Error("Save or undo the edits before rejecting.");
  if (editHistory.hasChanges) await saveEdits();
  else setSummary(await verdicts.setVerdict(summary, verdict, setSummary));
  await openNextUnreviewedCase();
}

/** Undo or redo a verdict, and show the case that it is on. */
async function revertVerdict(revert) {
  const reverted = await revert();
  if (reverted.summary.name !== summary.name || !editHistory) return leaveCase(reverted.summary.name, reverted.status);
  setSummary(reverted.summary);
  ui.showStatus(reverted.status);
}

/** With `stopsAtEdits`, one key press too many after undoing this case's edits does not reach a verdict. */
async function undo(stopsAtEdits) {
  if (editHistory?.edits.length) ui.showStatus(`Undone: a ${await editHistory.undo()}.`);
  else if (stopsAtEdits && editHistory?.hasBeenUsed) throw new Error("No unsaved edit is left. U undoes a verdict.");
  else await revertVerdict(verdicts.undoVerdict);
  if (editHistory) render();
}

async function redo() {
  if (editHistory.undoneEdits.length) ui.showStatus(`Redone: a ${await editHistory.redo()}.`);
  else if (editHistory.hasChanges) throw new Error("There is nothing to redo.");
  else await revertVerdict(verdicts.redoVerdict);
  render();
}

/** These work even if the case cannot be opened. */
const NAVIGATION_ACTIONS = {
  n: () => ui.enqueueTask(() => openAdjacentCase(1)),
  p: () => ui.enqueueTask(() => openAdjacentCase(-1)),
  u: () => ui.enqueueTask(() => undo(false)),
  Escape: () => ui.enqueueTask(() => leaveCase()),
};

const EDITOR_ACTIONS = {
  a: () => enqueueCommit(() => judgeCase("accepted")),
  r: () => enqueueCommit(() => judgeCase("rejected")),
  s: () => enqueueCommit(saveEdits),
  "Ctrl+s": () => enqueueCommit(saveEdits),
  f: () => submitEdit({ kind: "spread" }),
  z: () => ui.enqueueTask(() => undo(true)),
  "Ctrl+z": () => ui.enqueueTask(() => undo(true)),
  y: () => ui.enqueueTask(redo),
  "Ctrl+y": () => ui.enqueueTask(redo),
  "Ctrl+Shift+z": () => ui.enqueueTask(redo),
};

/** Follow the gallery's list. A case that was opened from elsewhere follows the server's order, fixed from then on. */
async function loadCaseOrder() {
  listedNames = tabState.get("listedNames", []);
  if (!listedNames.includes(summary.name)) {
    listedNames = (await getJson("cases")).cases.filter((other) => !other.error).map(({ name }) => name);
    tabState.set("listedNames", listedNames);
  }
  const index = listedNames.indexOf(summary.name);
  ui.getElement("position").textContent = index < 0 ? "" : `${index + 1} / ${listedNames.length}`;
}

async function openCase() {
  ui.getElement("title").textContent = summary.name;
  tabState.set("openedCase", { name: summary.name, isSelected: true });
  await loadCaseOrder();
  summary = await getJson("case", summary);
  const grid = await getJson("grid", summary);
  const mask = await fetchMask([]);
  const fetchHu = (axis, index) => getHu(`plane/${axis}/${index}`, summary);
  scene = new Scene(grid, mask);
  scene.planes = [...document.querySelectorAll("figure")].map((figure) => new Plane(figure, scene, fetchHu));
  bindToolbar(scene);
  await scene.loadSlices();
  editHistory = new EditHistory(mask, fetchMask);
  for (const plane of scene.planes) bindPointer(plane, scene, submitEdit);
  bindUncertainty(scene, () => getJson("uncertainty", summary));
  ui.bindActions(EDITOR_ACTIONS);
  for (const button of document.querySelectorAll("button[data-requires-case]")) button.disabled = false;
  render();
}

addEventListener("beforeunload", (event) => {
  if (!isLeaving && (editHistory?.hasChanges || pendingEditCount)) event.preventDefault();
});
ui.bindActions(NAVIGATION_ACTIONS);
ui.enqueueTask(openCase);
