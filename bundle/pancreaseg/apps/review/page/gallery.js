// The gallery. Keys act on the selected row, which has the keyboard focus and is always in view.

import { getJson } from "./api.js";
import { initializeFilter, matchesFilter } from "./filter.js";
import { Row } from "./row.js";
import { tabState } from "./storage.js";
import { bindActions, enqueueTask, getCaseUrl, getElement, navigateTo, showAlert, showStatus } from "./ui.js";
import { describeChange, redoVerdict, setVerdict, undoVerdict } from "./verdicts.js";

const CONCURRENT_THUMBNAILS = 2; // each needs its scan read, and a case that is opened should not wait for many
const NO_SELECTION_MESSAGE = "No case is selected. Press ↓ to select the first one in view.";

let rows = [];
let selectedRow = null;

const getListedRows = () => rows.filter((row) => !row.element.hidden);
const findRow = (name) => rows.find((row) => row.summary.name === name);

function selectRow(row) {
  if (row === selectedRow) return;
  if (selectedRow?.element.contains(document.activeElement)) document.activeElement.blur();
  if (selectedRow) selectedRow.element.ariaCurrent = "false";
  selectedRow = row;
  if (!row) return;
  row.element.ariaCurrent = "true";
  if (!row.element.contains(document.activeElement)) row.element.focus({ preventScroll: true });
}

function scrollToRow(row, block = "nearest") {
  row?.element.scrollIntoView({ block });
  selectRow(row);
}

function moveSelection(offset) {
  showAlert("");
  const listed = getListedRows();
  if (selectedRow?.isInView) scrollToRow(listed[listed.indexOf(selectedRow) + offset] ?? selectedRow);
  else selectRow(listed.find((row) => row.isInView) ?? null);
}

/** Update the counts, the visits' borders, and the order in which the case page steps through cases. */
function refreshList() {
  const listed = getListedRows();
  const reviewedCount = rows.filter((row) => row.summary.verdict && !row.summary.error).length;
  const errorCount = rows.filter((row) => row.summary.error).length;
  getElement("progress").textContent = `${reviewedCount} of ${rows.length} reviewed`;
  getElement("errors").textContent = errorCount ? `${errorCount} cannot be shown` : "";
  getElement("matches").textContent = listed.length < rows.length ? `${listed.length} listed` : "";
  listed.forEach((row, index) => {
    const isSameVisit = row.visitLabel !== "" && row.visitLabel === listed[index - 1]?.visitLabel;
    row.element.classList.toggle("same-visit", isSameVisit);
  });
  tabState.set("listedNames", listed.filter((row) => !row.summary.error).map((row) => row.summary.name));
}

function applyFilter() {
  selectRow(null);
  for (const row of rows) row.element.hidden = !matchesFilter(row.summary);
  getElement("cases").scrollTop = 0;
  refreshList();
}

function updateRow(row, summary) {
  row.setSummary({ ...summary, error: row.summary.error });
  refreshList();
}

/** Return why the user cannot have seen `row`, or null. */
function getRefusal(row) {
  if (!row) return NO_SELECTION_MESSAGE;
  if (row.summary.error) return `${row.summary.name} cannot be shown, so it takes no verdict.`;
  return row.hasThumbnail ? null : `Wait for the picture of ${row.summary.name}.`;
}

/** Record the verdict, and select the next unreviewed row. After the last one, nothing is selected. */
function judgeRow(row, verdict, scrolls) {
  const refusal = getRefusal(row);
  if (refusal) return showAlert(refusal);
  const listed = getListedRows();
  const next = listed.slice(listed.indexOf(row) + 1).find((other) => other.isUnreviewed) ?? null;
  if (scrolls) scrollToRow(next);
  else selectRow(next?.isInView ? next : null);
  enqueueTask(async () => {
    try {
      updateRow(row, await setVerdict(row.summary, verdict, (summary) => updateRow(row, summary)));
      showStatus(describeChange(row.summary));
    } catch (error) {
      selectRow(null);
      throw error;
    }
  });
}

const getRowInView = () => (selectedRow?.isInView ? selectedRow : null);

function openSelectedRow() {
  const row = getRowInView();
  if (!row || row.summary.error) showAlert(row?.summary.error ?? NO_SELECTION_MESSAGE);
  else enqueueTask(() => navigateTo(getCaseUrl(row.summary.name)));
}

function revertVerdict(revert) {
  enqueueTask(async () => {
    const { summary, status } = await revert();
    showStatus(status);
    const row = findRow(summary.name);
    row.element.hidden = false;
    updateRow(row, summary);
    scrollToRow(row);
  });
}

function createRow(summary) {
  const row = new Row(summary);
  row.element.addEventListener("focusin", (event) => {
    // Scrolling on a pointer's press would move another row under the pointer.
    if (row !== selectedRow && event.target.matches(":focus-visible")) scrollToRow(row);
    else selectRow(row);
  });
  for (const button of row.element.querySelectorAll("button")) {
    button.addEventListener("click", (event) => {
      const isKeyboard = event.detail === 0;
      if (isKeyboard) judgeRow(getRowInView(), button.value, true);
      else if (event.detail === 1) judgeRow(row, button.value, false);
    });
  }
  return row;
}

/** Return the next row to load: those in view first, then those below, those above, and those filtered out. */
function findRowWithoutThumbnail() {
  const waiting = rows.filter((row) => !row.isThumbnailRequested && !row.summary.error);
  const listed = waiting.filter((row) => !row.element.hidden);
  return listed.find((row) => row.element.getBoundingClientRect().bottom > 0) ?? listed.at(-1) ?? waiting[0];
}

async function loadThumbnails() {
  for (let row = findRowWithoutThumbnail(); row; row = findRowWithoutThumbnail()) {
    await row.loadThumbnail();
    if (row.summary.error) refreshList();
  }
}

/** Coming back from a case, keep the order and the rows that the user left, and scroll to that case. */
function restorePosition({ name, isSelected }, listedNames) {
  const indices = new Map(tabState.get("allNames", []).map((other, index) => [other, index]));
  const getIndex = (row) => indices.get(row.summary.name) ?? indices.size;
  rows.sort((first, second) => getIndex(first) - getIndex(second));
  getElement("cases").append(...rows.map((row) => row.element));
  const keptNames = new Set([name, ...listedNames]);
  for (const row of rows) if (keptNames.has(row.summary.name)) row.element.hidden = false;
  refreshList();
  scrollToRow(findRow(name) ?? null, "center");
  if (!isSelected) selectRow(null);
}

const undo = () => revertVerdict(undoVerdict);
const redo = () => revertVerdict(redoVerdict);

const ACTIONS = {
  a: () => judgeRow(getRowInView(), "accepted", true),
  r: () => judgeRow(getRowInView(), "rejected", true),
  u: undo,
  z: undo,
  "Ctrl+z": undo,
  y: redo,
  "Ctrl+y": redo,
  "Ctrl+Shift+z": redo,
  "/": () => getElement("search").select(),
  ArrowDown: () => moveSelection(1),
  ArrowUp: () => moveSelection(-1),
  Enter: openSelectedRow,
};

function bindSelectionEvents() {
  getElement("cases").addEventListener("scroll", () => selectRow(getRowInView()));
  getElement("search").addEventListener("focus", () => selectRow(null));
  getElement("search").addEventListener("keydown", (event) => {
    if (!["Enter", "ArrowDown"].includes(event.key)) return;
    event.stopPropagation();
    event.preventDefault();
    moveSelection(1);
  });
}

enqueueTask(async () => {
  const { directory, cases } = await getJson("cases");
  const openedCase = tabState.pop("openedCase");
  const listedNames = tabState.get("listedNames", []);
  getElement("title").textContent = directory;
  rows = cases.map(createRow);
  getElement("cases").append(...rows.map((row) => row.element));
  initializeFilter(cases, applyFilter);
  applyFilter();
  if (openedCase) restorePosition(openedCase, listedNames);
  else scrollToRow(getListedRows().find((row) => row.isUnreviewed) ?? null);
  tabState.set("allNames", rows.map((row) => row.summary.name));
  bindActions(ACTIONS);
  bindSelectionEvents();
  for (let count = 0; count < CONCURRENT_THUMBNAILS; count++) loadThumbnails();
});
