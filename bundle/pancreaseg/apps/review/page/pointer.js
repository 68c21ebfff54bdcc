// Mouse and trackpad input on a plane.

const DRAG_THRESHOLD_PX = 5; // a press that moves farther is not a click
const SCROLL_PX_PER_SLICE = 40;
const PINCH_PX = 100; // browsers report a pinch by the factor f as Ctrl and a deltaY of -100 ln(f)
const MAX_PINCH_DELTA_PX = 50; // a notch of a mouse wheel is about 100

function bindWheel(plane, scene) {
  let scrolledPx = 0;
  const onWheel = (event) => {
    event.preventDefault();
    const deltaPx = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : event.deltaY * SCROLL_PX_PER_SLICE;
    if (scene.isDrawing) return;
    if (event.ctrlKey || event.metaKey) {
      const pinchPx = Math.min(Math.max(deltaPx, -MAX_PINCH_DELTA_PX), MAX_PINCH_DELTA_PX);
      plane.viewport.zoomAt(Math.exp(-pinchPx / PINCH_PX), plane.viewport.getPoint(event));
      plane.draw();
      return;
    }
    scrolledPx = deltaPx * scrolledPx < 0 ? deltaPx : scrolledPx + deltaPx;
    if (Math.abs(scrolledPx) < SCROLL_PX_PER_SLICE) return;
    scene.stepSlice(plane.axis, -Math.sign(scrolledPx));
    scrolledPx = 0;
  };
  plane.canvas.addEventListener("wheel", onWheel, { passive: false });
}

/** On macOS, Ctrl-click is the secondary click, but Chromium and Safari report it as the primary button. */
const isAdding = (press) => press.button === 0 && !press.altKey && !press.ctrlKey;
const getVoxel = (plane, event, index = plane.index) => plane.viewport.getVoxel(plane.viewport.getPoint(event), index);

// A gesture starts with a press, and has handlers for the pointer's `move`, its `release` and its `cancel`.

/** The plane under the pointer stays where it is. */
function startCentering(plane, scene, press) {
  const otherPlanes = scene.planes.filter((other) => other !== plane);
  const move = (event) => scene.moveCursor(getVoxel(plane, event), otherPlanes);
  move(press);
  return { move };
}

function startStroke(plane, scene, press, submitEdit) {
  const index = plane.index;
  const adds = isAdding(press);
  const stroke = { kind: "stroke", adds, axis: plane.axis, radius_mm: scene.brushRadiusMm, voxels: [] };
  const move = (event) => {
    stroke.voxels.push(scene.clamp(getVoxel(plane, event, index)));
    plane.draw();
  };
  const release = () => {
    scene.isDrawing = false;
    submitEdit(stroke);
  };
  const cancel = () => {
    scene.strokes.delete(stroke);
    scene.update({ isDrawing: false });
  };
  scene.isDrawing = true;
  scene.strokes.add(stroke);
  move(press);
  return { move, release, cancel };
}

/** `onClick` runs if the pointer is released without having been dragged. */
function startPan(plane, press, onClick = () => {}) {
  let last = press;
  const move = (event) => {
    const deltaX = event.clientX - last.clientX;
    const deltaY = event.clientY - last.clientY;
    if (last === press && Math.hypot(deltaX, deltaY) <= DRAG_THRESHOLD_PX) return;
    last = event;
    plane.viewport.panBy(deltaX, deltaY);
    plane.draw();
  };
  return { move, release: () => last === press && onClick() };
}

function startGesture(plane, scene, press, submitEdit) {
  const voxel = getVoxel(plane, press);
  if (press.shiftKey) return startCentering(plane, scene, press);
  if (scene.activeTool === "pan" || press.button === 1 || !scene.contains(voxel)) return startPan(plane, press);
  if (scene.activeTool === "brush") return startStroke(plane, scene, press, submitEdit);
  return startPan(plane, press, () => submitEdit({ kind: "click", adds: isAdding(press), voxel }));
}

/** `submitEdit` receives each finished click or stroke. */
export function bindPointer(plane, scene, submitEdit) {
  let gesture = null;
  const addListener = (type, listener) => plane.canvas.addEventListener(type, listener);
  addListener("pointerdown", (press) => {
    if (gesture || press.button > 2) return;
    plane.canvas.setPointerCapture(press.pointerId);
    gesture = startGesture(plane, scene, press, submitEdit);
  });
  addListener("pointermove", (event) => {
    plane.pointer = plane.viewport.getPoint(event);
    if (gesture) gesture.move(event);
    else if (scene.activeTool === "brush") plane.draw();
  });
  addListener("pointerup", () => {
    gesture?.release?.();
    gesture = null;
  });
  addListener("lostpointercapture", () => {
    gesture?.cancel?.();
    gesture = null;
  });
  addListener("pointerleave", () => {
    plane.pointer = null;
    plane.draw();
  });
  addListener("contextmenu", (event) => event.preventDefault());
  bindWheel(plane, scene);
}
