// The controls that change only the view or the tool: none of them changes a mask or a verdict.

import { Mask } from "./mask.js";
import { preferences } from "./storage.js";
import { bindActions, getButton, getElement, showAlert, showStatus } from "./ui.js";

const WINDOWS_HU = { 1: [-160, 240], 2: [-20, 180], 3: [-200, 500], 4: [-1000, 400] }; // by key
const TOOLS = { c: "click", b: "brush", m: "pan" }; // by key
const ZOOM_STEP = 1.25;

function setPressed(key, isPressed) {
  getButton(key).ariaPressed = String(isPressed);
}

function selectTool(scene, selectedKey) {
  scene.update({ tool: TOOLS[selectedKey] });
  for (const key in TOOLS) setPressed(key, key === selectedKey);
}

function selectWindow(scene, selectedKey) {
  preferences.set("window", selectedKey);
  scene.update({ windowHu: WINDOWS_HU[selectedKey] });
  for (const key in WINDOWS_HU) setPressed(key, key === selectedKey);
}

function readBrushRadius(scene) {
  const brushRadiusMm = getElement("radius").valueAsNumber;
  preferences.set("brushRadiusMm", brushRadiusMm);
  getElement("radius-mm").value = `${brushRadiusMm} mm`;
  scene.update({ brushRadiusMm });
}

function resizeBrush(scene, stepCount) {
  getElement("radius").stepUp(stepCount);
  readBrushRadius(scene);
  selectTool(scene, "b");
}

export function setOverlaysVisible(scene, showsOverlays) {
  scene.update({ showsOverlays });
  setPressed("o", showsOverlays);
}

/** Zoom the hovered plane about the pointer, or else all planes about their centers. */
function zoomPlanes(scene, factor) {
  const hovered = scene.hoveredPlane;
  for (const plane of hovered ? [hovered] : scene.planes) plane.viewport.zoomAt(factor, plane.pointer ?? undefined);
  scene.update();
}

function resetViewports(scene) {
  for (const plane of scene.planes) plane.viewport.reset();
  scene.update();
}

function bindSpaceToPan(scene) {
  addEventListener("keydown", (event) => {
    if (event.key !== " " || event.target.matches("button")) return;
    event.preventDefault();
    if (!event.repeat) scene.update({ isSpaceHeld: true });
  });
  addEventListener("keyup", (event) => event.key === " " && scene.update({ isSpaceHeld: false }));
  addEventListener("blur", () => scene.update({ isSpaceHeld: false }));
}

/** Restore the user's preferences, and bind the tools, the window presets and the zoom. */
export function bindToolbar(scene) {
  const stepSlice = (offset) => scene.stepSlice(scene.hoveredPlane?.axis ?? 0, offset);
  getElement("radius").value = preferences.get("brushRadiusMm", getElement("radius").defaultValue);
  getElement("radius").addEventListener("input", () => resizeBrush(scene, 0));
  readBrushRadius(scene);
  selectWindow(scene, preferences.get("window", "1"));
  bindSpaceToPan(scene);
  bindActions({
    ...Object.fromEntries(Object.keys(WINDOWS_HU).map((key) => [key, () => selectWindow(scene, key)])),
    ...Object.fromEntries(Object.keys(TOOLS).map((key) => [key, () => selectTool(scene, key)])),
    o: () => setOverlaysVisible(scene, !scene.showsOverlays),
    "[": () => resizeBrush(scene, -1),
    "]": () => resizeBrush(scene, 1),
    "+": () => zoomPlanes(scene, ZOOM_STEP),
    "=": () => zoomPlanes(scene, ZOOM_STEP),
    "-": () => zoomPlanes(scene, 1 / ZOOM_STEP),
    0: () => resetViewports(scene),
    ArrowUp: () => stepSlice(1),
    ArrowDown: () => stepSlice(-1),
  });
}

/** Bind the uncertainty overlay and the jump. `fetchUncertainty` may run the model, so it is outside the task queue. */
export function bindUncertainty(scene, fetchUncertainty) {
  let request = null;
  let jumpCount = 0;

  async function loadUncertainty() {
    getButton("h").ariaBusy = "true";
    try {
      request ??= fetchUncertainty();
      return await request;
    } catch (error) {
      request = null;
      showAlert(error.message);
      return null;
    } finally {
      getButton("h").ariaBusy = "false";
    }
  }

  async function setVisible(isVisible) {
    preferences.set("showsUncertainty", isVisible);
    setPressed("h", isVisible);
    const uncertainty = isVisible ? await loadUncertainty() : null;
    const isStillVisible = uncertainty && getButton("h").ariaPressed === "true";
    scene.update({ uncertainRegion: isStillVisible ? new Mask(uncertainty.region) : null });
  }

  async function jumpToNextPeak() {
    const peaks = (await loadUncertainty())?.peaks;
    if (!peaks || scene.isDrawing) return;
    if (!peaks.length) return showStatus("The model is not unsure of any region of this scan.");
    const index = jumpCount++ % peaks.length;
    await scene.moveCursor(peaks[index], scene.planes);
    showStatus(`Unsure region ${index + 1} of ${peaks.length} is at the centre of each plane.`);
  }

  bindActions({ h: () => setVisible(getButton("h").ariaPressed !== "true"), j: jumpToNextPeak });
  setVisible(preferences.get("showsUncertainty", true));
}
