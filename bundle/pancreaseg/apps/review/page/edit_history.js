// The unsaved edits of one case, with undo and redo. The server turns a list of edits into a mask.

const EDIT_NOUNS = { click: "click", stroke: "brush stroke", spread: "spread" };

export class EditHistory {
  edits = [];
  undoneEdits = [];
  hasBeenUsed = false; // even if every edit has since been saved or undone

  /** `fetchMask(edits)` resolves to the Mask after those edits. */
  constructor(savedMask, fetchMask) {
    Object.assign(this, { savedMask, mask: savedMask, fetchMask });
  }

  get hasChanges() {
    return !this.mask.equals(this.savedMask);
  }

  /** Nothing changes if the request fails. Returns a description of `edit` with the change in volume. */
  async #setEdits(edits, edit) {
    const previous = this.mask;
    this.mask = await this.fetchMask(edits);
    this.edits = edits;
    const changeMl = this.mask.volumeMl - previous.volumeMl;
    return `${EDIT_NOUNS[edit.kind]} (${changeMl < 0 ? "−" : "+"}${Math.abs(changeMl).toFixed(2)} mL)`;
  }

  /** Apply `edit`, and return its description. An edit that changes no voxel is dropped, and gives null. */
  async add(edit) {
    const { edits, mask } = this;
    const description = await this.#setEdits([...edits, edit], edit);
    if (this.mask.equals(mask)) {
      this.edits = edits;
      return null;
    }
    this.undoneEdits = [];
    this.hasBeenUsed = true;
    return description;
  }

  async undo() {
    const edit = this.edits.at(-1);
    const description = await this.#setEdits(this.edits.slice(0, -1), edit);
    this.undoneEdits.push(edit);
    return description;
  }

  async redo() {
    const edit = this.undoneEdits.at(-1);
    const description = await this.#setEdits([...this.edits, edit], edit);
    this.undoneEdits.pop();
    return description;
  }

  /** Request the mask again, and return whether it is unchanged. A restarted server may have another model. */
  async verify() {
    const previous = this.mask;
    this.mask = await this.fetchMask(this.edits);
    return this.mask.equals(previous);
  }

  /** Make the present mask the saved one. */
  markSaved() {
    Object.assign(this, { savedMask: this.mask, edits: [], undoneEdits: [] });
  }
}
