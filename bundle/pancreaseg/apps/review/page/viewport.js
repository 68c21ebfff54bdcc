// One plane's pan and zoom. Indices grow up and to the left, which is the radiological convention.

const MIN_FIELD_MM = { width: 220, height: 140 }; // of the initial view, so that a mask that is too small looks it
const FIELD_MARGIN = 1.25;
const PIXELS_PER_MM = { min: 0.3, max: 30 };

export class Viewport {
  /** `axes` are the scan's axes that run down the screen and across it. Points are CSS pixels of the canvas. */
  constructor(canvas, scene, axes) {
    this.canvas = canvas;
    this.scene = scene;
    this.axes = axes;
    this.reset();
  }

  /** Fit the mask as it was when the case was opened. */
  reset() {
    const [heightMm, widthMm] = this.axes.map((axis) => FIELD_MARGIN * this.scene.initialExtentMm[axis]);
    this.pixelsPerMm = Math.min(
      this.canvas.clientWidth / Math.max(widthMm, MIN_FIELD_MM.width),
      this.canvas.clientHeight / Math.max(heightMm, MIN_FIELD_MM.height),
    );
    this.centerOn(this.scene.initialCenter);
  }

  get canvasCenter() {
    return { x: this.canvas.clientWidth / 2, y: this.canvas.clientHeight / 2 };
  }

  /** The transform from (column, row) of the slice to the canvas. */
  get matrix() {
    const [rowMm, columnMm] = this.axes.map((axis) => this.scene.spacingMm[axis]);
    return new DOMMatrix()
      .translate(this.canvasCenter.x, this.canvasCenter.y)
      .scale(-columnMm * this.pixelsPerMm, -rowMm * this.pixelsPerMm)
      .translate(-this.center.x, -this.center.y);
  }

  getPoint(event) {
    const corner = this.canvas.getBoundingClientRect();
    return { x: event.clientX - corner.x, y: event.clientY - corner.y };
  }

  projectVoxel(voxel) {
    return this.matrix.transformPoint({ x: voxel[this.axes[1]], y: voxel[this.axes[0]] });
  }

  /** Return the voxel of slice `index` at `point`, which may be outside the scan. */
  getVoxel(point, index) {
    const { x, y } = this.matrix.inverse().transformPoint(point);
    return [index, index, index].with(this.axes[0], Math.round(y)).with(this.axes[1], Math.round(x));
  }

  centerOn(voxel) {
    this.center = { x: voxel[this.axes[1]], y: voxel[this.axes[0]] };
  }

  panBy(deltaX, deltaY) {
    const { x, y } = this.canvasCenter;
    this.center = this.matrix.inverse().transformPoint({ x: x - deltaX, y: y - deltaY });
  }

  /** Magnify by `factor`, keeping what is at `point` there. */
  zoomAt(factor, point = this.canvasCenter) {
    const anchor = this.matrix.inverse().transformPoint(point);
    this.pixelsPerMm = Math.min(Math.max(this.pixelsPerMm * factor, PIXELS_PER_MM.min), PIXELS_PER_MM.max);
    const moved = this.matrix.transformPoint(anchor);
    this.panBy(point.x - moved.x, point.y - moved.y);
  }
}
