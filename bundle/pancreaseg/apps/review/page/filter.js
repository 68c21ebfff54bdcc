// The gallery's filter: by verdict, by flag, and by a search of names, patients and visits.

import { tabState } from "./storage.js";
import { getCaseState, getElement, STATE_LABELS } from "./ui.js";

const CONTROL_IDS = ["state", "flag", "search"];

export function matchesFilter(summary) {
  const [state, flag, search] = CONTROL_IDS.map((id) => getElement(id).value);
  const text = [summary.name, summary.patient, summary.visit].join(" ").toLowerCase();
  const matchesState = !state || state === getCaseState(summary);
  return matchesState && (!flag || summary.flags.includes(flag)) && text.includes(search.trim().toLowerCase());
}

/** Fill the controls, and restore this tab's last filter. `onChange` runs when the user changes it. */
export function initializeFilter(summaries, onChange) {
  const flags = [...new Set(summaries.flatMap((summary) => summary.flags))].sort();
  getElement("state").append(...Object.entries(STATE_LABELS).map(([state, label]) => new Option(label, state)));
  getElement("flag").append(...flags.map((flag) => new Option(flag.replaceAll("_", " "), flag)));
  for (const control of CONTROL_IDS.map(getElement)) {
    control.value = tabState.get(`filter.${control.id}`, "");
    if (control.selectedIndex === -1) control.value = "";
    control.addEventListener("input", () => {
      tabState.set(`filter.${control.id}`, control.value);
      if (control.matches("select")) control.blur(); // otherwise A would select "accepted"
      onChange();
    });
  }
}
