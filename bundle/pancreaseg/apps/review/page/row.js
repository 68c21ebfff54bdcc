// One case in the gallery.

import { getBlob } from "./api.js";
import { getCaseState, getCaseUrl, getElement, renderTags } from "./ui.js";

const MIN_VISIBLE_FRACTION = 0.75; // of the thumbnail, for a key to act on the row
const THUMBNAIL_DESCRIPTION = "The outline from the front, and in axial slices from top to bottom";

export class Row {
  hasThumbnail = false;
  isThumbnailRequested = false;

  constructor(summary) {
    this.element = getElement("row").content.firstElementChild.cloneNode(true);
    this.thumbnail = this.element.querySelector(".thumbnail");
    this.visitLabel = [summary.patient, summary.visit].filter(Boolean).join(" · ");
    this.element.querySelector(".visit").textContent = this.visitLabel;
    this.element.querySelector(".name").textContent = summary.name;
    this.setSummary(summary);
  }

  get isUnreviewed() {
    return getCaseState(this.summary) === "unreviewed";
  }

  get isInView() {
    const { top, bottom, height } = this.thumbnail.getBoundingClientRect();
    const list = getElement("cases").getBoundingClientRect();
    const visibleHeight = Math.min(bottom, list.bottom) - Math.max(top, list.top);
    return !this.element.hidden && visibleHeight >= MIN_VISIBLE_FRACTION * Math.min(height, list.height);
  }

  setSummary(summary) {
    this.summary = summary;
    renderTags(this.element.querySelector(".tags"), summary);
    this.element.classList.toggle("failed", Boolean(summary.error));
    if (summary.error) this.thumbnail.textContent = summary.error;
    for (const link of this.element.querySelectorAll("a")) {
      if (summary.error) link.removeAttribute("href");
      else link.href = getCaseUrl(summary.name);
    }
  }

  /** A case whose scan or mask cannot be read becomes an error row. */
  async loadThumbnail() {
    this.isThumbnailRequested = true;
    try {
      const src = URL.createObjectURL(await getBlob("thumbnail", this.summary));
      this.thumbnail.replaceChildren(Object.assign(new Image(), { src, alt: THUMBNAIL_DESCRIPTION }));
      this.hasThumbnail = true;
    } catch (error) {
      this.setSummary({ ...this.summary, error: error.message });
    }
  }
}
