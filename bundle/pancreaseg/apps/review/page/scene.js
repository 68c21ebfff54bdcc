// The state that the three planes share: where they cross, the window, the tool and the overlays.

import { showAlert } from "./ui.js";

export class Scene {
  planes = [];
  edits = []; // since the mask was saved
  strokes = new Set(); // that are being drawn, or that the server has yet to apply
  tool = "click"; // or "brush" or "pan"
  isSpaceHeld = false;
  isDrawing = false;
  brushRadiusMm = null;
  windowHu = null;
  showsOverlays = true;
  uncertainRegion = null; // a Mask, while that overlay is on

  /** Each plane starts on the mask's largest section, or at the scan's center if the mask is empty. */
  constructor({ shape, spacing_mm }, mask) {
    Object.assign(this, { shape, spacingMm: spacing_mm, mask });
    const { start, size } = mask.isEmpty ? { start: [0, 0, 0], size: shape } : mask;
    this.initialCenter = start.map((first, axis) => first + Math.floor(size[axis] / 2));
    this.initialExtentMm = size.map((count, axis) => count * spacing_mm[axis]);
    this.cursor = mask.isEmpty ? this.initialCenter : mask.findLargestSlices();
  }

  get activeTool() {
    return this.isSpaceHeld ? "pan" : this.tool;
  }

  get hoveredPlane() {
    return this.planes.find((plane) => plane.pointer);
  }

  contains(voxel) {
    return voxel.every((index, axis) => index >= 0 && index < this.shape[axis]);
  }

  clamp(voxel) {
    return voxel.map((index, axis) => Math.min(Math.max(index, 0), this.shape[axis] - 1));
  }

  /** Set `fields`, and redraw. */
  update(fields = {}) {
    Object.assign(this, fields);
    document.body.dataset.tool = this.activeTool;
    for (const plane of this.planes) plane.draw();
  }

  loadSlices() {
    return Promise.all(this.planes.map((plane) => plane.loadSlice()));
  }

  /** Make the planes cross at `voxel`, and center `centeredPlanes` on it. */
  moveCursor(voxel, centeredPlanes = []) {
    const cursor = this.clamp(voxel);
    for (const plane of centeredPlanes) plane.viewport.centerOn(cursor);
    this.update({ cursor });
    return this.loadSlices().catch((error) => showAlert(error.message));
  }

  stepSlice(axis, offset) {
    if (!this.isDrawing) this.moveCursor(this.cursor.with(axis, this.cursor[axis] + offset));
  }
}
