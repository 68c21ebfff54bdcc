// Draws one plane of a scene.

import { Viewport } from "./viewport.js";

const COLORS = { outline: "#ffc400", cursor: "#4db2ff", add: "#21d19f", remove: "#ff3d6e", uncertain: "#c45cff50" };
const TICK_PX = 14;

export class Plane {
  index = null; // of the slice that is drawn, which may lag behind the cursor
  pointer = null; // the canvas point under the pointer
  #loading = null;

  /** `fetchHu(axis, index)` requests a slice. */
  constructor(figure, scene, fetchHu) {
    Object.assign(this, { scene, fetchHu, axis: Number(figure.dataset.axis) });
    this.axes = [0, 1, 2].filter((axis) => axis !== this.axis);
    this.canvas = figure.querySelector("canvas");
    this.caption = figure.querySelector("output");
    this.viewport = new Viewport(this.canvas, scene, this.axes);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  /** Fetch and draw the cursor's slice, skipping those that were scrolled past meanwhile. */
  loadSlice() {
    this.#loading ??= this.#followCursor().finally(() => (this.#loading = null));
    return this.#loading;
  }

  async #followCursor() {
    while (this.index !== this.scene.cursor[this.axis]) {
      const index = this.scene.cursor[this.axis];
      Object.assign(this, { hu: await this.fetchHu(this.axis, index), index, windowHu: null });
      this.draw();
    }
  }

  #getWindowedImage() {
    if (this.windowHu === this.scene.windowHu) return this.image;
    this.windowHu = this.scene.windowHu;
    const [low, high] = this.windowHu;
    const [rowCount, columnCount] = this.axes.map((axis) => this.scene.shape[axis]);
    const pixels = new ImageData(columnCount, rowCount);
    for (let index = 0; index < this.hu.length; index++) {
      const gray = ((this.hu[index] - low) * 255) / (high - low);
      for (let channel = 0; channel < 3; channel++) pixels.data[4 * index + channel] = gray;
      pixels.data[4 * index + 3] = 255;
    }
    this.image = new OffscreenCanvas(columnCount, rowCount);
    this.image.getContext("2d").putImageData(pixels, 0, 0);
    return this.image;
  }

  draw() {
    if (this.index === null) return;
    const { canvas, scene, viewport } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const context = canvas.getContext("2d");
    context.setTransform(new DOMMatrix().scale(devicePixelRatio).multiply(viewport.matrix));
    context.drawImage(this.#getWindowedImage(), -0.5, -0.5);
    if (scene.showsOverlays && scene.uncertainRegion) {
      context.fillStyle = COLORS.uncertain;
      context.fill(scene.uncertainRegion.createFillPath(this.index, this.axes));
    }
    context.setTransform(new DOMMatrix().scale(devicePixelRatio));
    if (scene.showsOverlays) this.#drawOverlays(context);
    for (const stroke of scene.strokes) this.#drawStroke(context, stroke);
    if (scene.activeTool === "brush" && this.pointer) {
      const center = viewport.projectVoxel(viewport.getVoxel(this.pointer, this.index));
      this.#drawRing(context, center, scene.brushRadiusMm * viewport.pixelsPerMm, "white");
    }
    this.caption.value = `${this.index + 1} / ${scene.shape[this.axis]}`;
  }

  #drawOverlays(context) {
    const outline = new Path2D();
    outline.addPath(this.scene.mask.createOutlinePath(this.index, this.axes), this.viewport.matrix);
    Object.assign(context, { strokeStyle: COLORS.outline, lineWidth: 1.5, lineJoin: "round" }).stroke(outline);
    this.#drawCursor(context);
    for (const { kind, voxel, adds } of this.scene.edits) {
      if (kind !== "click" || voxel[this.axis] !== this.index) continue;
      this.#drawRing(context, this.viewport.projectVoxel(voxel), 4, adds ? COLORS.add : COLORS.remove);
    }
  }

  /** Mark where the other two planes cross this one, with ticks at the edges that leave the anatomy clear. */
  #drawCursor(context) {
    const { x, y } = this.viewport.projectVoxel(this.scene.cursor);
    context.fillStyle = COLORS.cursor;
    for (const top of [0, this.canvas.clientHeight - TICK_PX]) context.fillRect(x - 1, top, 2, TICK_PX);
    for (const left of [0, this.canvas.clientWidth - TICK_PX]) context.fillRect(left, y - 1, TICK_PX, 2);
  }

  #drawRing(context, { x, y }, radiusPx, strokeStyle) {
    context.beginPath();
    context.arc(x, y, radiusPx, 0, 2 * Math.PI);
    Object.assign(context, { strokeStyle, lineWidth: 1.5 }).stroke();
  }

  #drawStroke(context, { axis, voxels, adds, radius_mm }) {
    if (axis !== this.axis || voxels[0][axis] !== this.index) return;
    context.beginPath();
    const points = voxels.map((voxel) => this.viewport.projectVoxel(voxel));
    for (const { x, y } of [points[0], ...points]) context.lineTo(x, y);
    const strokeStyle = `${adds ? COLORS.add : COLORS.remove}66`;
    const lineWidth = 2 * radius_mm * this.viewport.pixelsPerMm;
    Object.assign(context, { strokeStyle, lineWidth, lineCap: "round", lineJoin: "round" }).stroke();
  }
}
