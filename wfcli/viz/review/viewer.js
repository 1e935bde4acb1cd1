// Shows one cloud or mesh with plotly.js. geometry.py describes the payload.
"use strict";

const getElement = (id) => document.getElementById(id);
const manifest = JSON.parse(getElement("manifest").textContent);

const ARRAY_TYPES = {
  positions: Float32Array,
  synthetic: Uint8Array,
  confidence: Float32Array,
  objects: Int32Array,
  colours: Uint8Array,
  faces: Uint32Array,
};
// Points are unlit, so each colour runs from dark to light with height, as a depth cue.
const SOURCE_SCALES = [
  [[0, "#27466e"], [1, "#a9c6ea"]],
  [[0, "#a84a00"], [1, "#ffb763"]],
];
const SOURCE_COLOURS = ["#96b4d8", "#ff9638"];
const OBJECT_COLOURS = ["#e6194b", "#3cb44b", "#4363d8", "#f58231", "#911eb4", "#22b8d4", "#f032e6", "#9a6324"];
const NEUTRAL_COLOUR = "#b4b8be";
const AXIS_LIMIT = 20; // in object sizes
const SCENE_SCALE = 0.55; // scene units per object size

let geometry = null;
let currentEntry = null;
let libraryPromise = null;
let cameraRevision = 0;
const geometryCallbacks = new Map();

function decodeBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return bytes;
}

async function loadLibrary() {
  const compressed = new Blob([decodeBase64(getElement("library").textContent)]);
  const script = document.createElement("script");
  script.textContent = await new Response(compressed.stream().pipeThrough(new DecompressionStream("gzip"))).text();
  document.head.append(script);
}

// The geometry files beside the page call this.
function receiveGeometry(id, payload) {
  geometryCallbacks.get(id)?.(payload);
  geometryCallbacks.delete(id);
}

function loadPayload(id) {
  if (getElement(id)) return JSON.parse(getElement(id).textContent);
  return new Promise((resolve, reject) => {
    const script = document.createElement("script");
    geometryCallbacks.set(id, resolve);
    script.src = `${encodeURIComponent(manifest.geometryDirectory.toWellFormed())}/${id}.js`;
    script.onload = () => script.remove();
    script.onerror = () => reject(new Error(`${manifest.geometryDirectory} must be beside this page`));
    document.head.append(script);
  });
}

function fillFigures(list, figures) {
  list.replaceChildren();
  for (const [label, value] of figures) {
    list.appendChild(document.createElement("dt")).textContent = label;
    list.appendChild(document.createElement("dd")).textContent = value;
  }
}

async function showEntry(entry) {
  currentEntry = entry;
  geometry = null;
  getElement("name").textContent = entry.name;
  getElement("note").textContent = entry.note;
  getElement("status").textContent = "Loading";
  getElement("coordinates").textContent = "";
  getElement("plot").style.visibility = "hidden";
  fillFigures(getElement("figures"), Object.entries(entry.figures));
  try {
    libraryPromise ??= loadLibrary();
    const [payload] = await Promise.all([loadPayload(entry.geometry), libraryPromise]);
    if (entry !== currentEntry) return;
    for (const [name, ArrayType] of Object.entries(ARRAY_TYPES)) {
      if (name in payload) payload[name] = new ArrayType(decodeBase64(payload[name]).buffer);
    }
    geometry = payload;
    const colourMode = getElement("colour-mode");
    for (const option of colourMode.options) option.disabled = option.value !== "source" && !geometry[option.value];
    if (colourMode.selectedOptions[0].disabled) colourMode.value = "source";
    getElement("min-confidence").disabled = !geometry.confidence;
    getElement("point-size").value = Math.min(3, Math.max(0.75, 160 / Math.sqrt(geometry.synthetic.length)));
    resetCamera();
    await drawPlot();
  } catch (error) {
    if (entry === currentEntry) getElement("status").textContent = `Cannot show this file: ${error.message}`;
  }
}

function getCoordinates(indices) {
  const getAxis = (axis) => Float32Array.from(indices, (index) => geometry.positions[3 * index + axis]);
  return { x: getAxis(0), y: getAxis(1), z: getAxis(2) };
}

// Returns a CSS colour for a point, in every mode but "confidence".
function getColour(mode, index) {
  if (mode === "colours") return `rgb(${geometry.colours.subarray(3 * index, 3 * index + 3)})`;
  if (mode === "source") return SOURCE_COLOURS[geometry.synthetic[index]];
  const objectId = geometry.objects[index];
  return objectId < 0 ? NEUTRAL_COLOUR : OBJECT_COLOURS[objectId % OBJECT_COLOURS.length];
}

const getConfidenceScale = () => ({
  colorscale: "Viridis",
  cmin: 0,
  cmax: 1,
  showscale: true,
  colorbar: { title: { text: "confidence" }, thickness: 12, len: 0.5 },
});

function createPointTrace(indices, source, mode) {
  const coordinates = getCoordinates(indices);
  // A square has two triangles, and a circle dozens.
  const marker = { symbol: "square", size: getElement("point-size").valueAsNumber, line: { width: 0 } };
  if (mode === "source") {
    Object.assign(marker, { color: coordinates.z, colorscale: SOURCE_SCALES[source], cmin: -1, cmax: 1 });
  } else if (mode !== "confidence") {
    marker.color = indices.map((index) => getColour(mode, index));
  } else if (source === 0) {
    marker.color = NEUTRAL_COLOUR;
  } else {
    Object.assign(marker, getConfidenceScale(), { color: indices.map((index) => geometry.confidence[index]) });
  }
  return { type: "scatter3d", mode: "markers", hoverinfo: "none", marker, ...coordinates };
}

function createMeshTrace(faceIndices, mode) {
  const vertices = [...geometry.synthetic.keys()];
  const getCorners = (corner) => Uint32Array.from(faceIndices, (face) => geometry.faces[3 * face + corner]);
  const trace = { type: "mesh3d", hoverinfo: "none", flatshading: true, ...getCoordinates(vertices) };
  Object.assign(trace, { i: getCorners(0), j: getCorners(1), k: getCorners(2) });
  // With the default epsilons, small faces get no normal and are unlit.
  trace.lighting = { ambient: 0.55, diffuse: 0.7, facenormalsepsilon: 1e-20, vertexnormalsepsilon: 1e-20 };
  if (mode === "confidence") return { ...trace, ...getConfidenceScale(), intensity: geometry.confidence };
  return { ...trace, vertexcolor: vertices.map((index) => getColour(mode, index)) };
}

// Returns the indices of the points that no face uses. A completed mesh's new points are among them.
function findLoosePoints() {
  const isUsed = new Uint8Array(geometry.synthetic.length);
  geometry.faces?.forEach((vertex) => (isUsed[vertex] = 1));
  return [...isUsed.keys()].filter((index) => !isUsed[index]);
}

// Splits the visible ones of `indices`, which are points or faces, into measured and synthetic.
// A face is synthetic if any corner is, and has the confidence of its least confident corner.
function selectVisible(indices, getCorners) {
  const { synthetic, confidence } = geometry;
  const isShown = [getElement("show-measured").checked, getElement("show-synthetic").checked];
  const minConfidence = Math.fround(getElement("min-confidence").valueAsNumber);
  const groups = [[], []];
  for (const index of indices) {
    const corners = getCorners(index);
    const source = Number(corners.some((corner) => synthetic[corner]));
    const isUncertain = source && confidence && corners.some((corner) => confidence[corner] < minConfidence);
    if (isShown[source] && !isUncertain) groups[source].push(index);
  }
  return groups;
}

function describeGroups(groups, unit) {
  const [measuredCount, syntheticCount] = groups.map((group) => group.length.toLocaleString("en"));
  return `${measuredCount} measured and ${syntheticCount} synthetic ${unit}`;
}

async function drawPlot() {
  if (!geometry) return;
  const plot = getElement("plot");
  const mode = getElement("colour-mode").value;
  const { faces } = geometry;
  const traces = [];
  const descriptions = [];
  if (faces) {
    const groups = selectVisible(Array(faces.length / 3).keys(), (face) => faces.subarray(3 * face, 3 * face + 3));
    if (groups.some((group) => group.length)) traces.push(createMeshTrace(groups.flat(), mode));
    descriptions.push(describeGroups(groups, "faces"));
  }
  const loosePoints = findLoosePoints();
  const pointGroups = selectVisible(loosePoints, (index) => [index]);
  traces.push(...pointGroups.map((indices, source) => createPointTrace(indices, source, mode)));
  if (loosePoints.length) descriptions.push(describeGroups(pointGroups, "points"));
  const createAxis = () => ({ visible: false, showspikes: false, range: [-AXIS_LIMIT, AXIS_LIMIT] });
  const sceneSize = 2 * AXIS_LIMIT * SCENE_SCALE;
  const scene = {
    xaxis: createAxis(),
    yaxis: createAxis(),
    zaxis: createAxis(),
    aspectmode: "manual",
    aspectratio: { x: sceneSize, y: sceneSize, z: sceneSize },
    dragmode: "turntable",
    camera: getCamera(plot),
  };
  const layout = { scene, uirevision: cameraRevision, showlegend: false, margin: { l: 0, r: 0, t: 0, b: 0 } };
  const isFirstPlot = !plot.data;
  await Plotly.react(plot, traces, layout, { displayModeBar: false, responsive: true });
  if (isFirstPlot) plot.on("plotly_hover", (event) => showCoordinates(event.points[0]));
  plot.style.visibility = "visible";
  getElement("status").textContent = `Showing ${descriptions.join("; ")}.`;
}

// The camera keeps moving after the last relayout event, so only plotly's private scene has its position.
function getCamera(plot) {
  if (plot.layout?.uirevision !== cameraRevision) return { eye: { x: 1.55, y: -1.3, z: 0.8 } };
  return plot._fullLayout.scene?._scene?.getCamera() ?? plot.layout.scene.camera; // An empty plot has no scene.
}

function resetCamera() {
  cameraRevision++;
}

function showCoordinates({ x, y, z }) {
  if (!geometry) return;
  const { origin, toFile } = geometry;
  const lines = ["x", "y", "z"].map((name, axis) => {
    const column = toFile.map((row) => row[axis]);
    const value = origin[axis] + x * column[0] + y * column[1] + z * column[2];
    // float32 resolves about a millionth of the object's size.
    const decimals = Math.floor(6 - Math.log10(Math.hypot(...column)));
    return `${name} ${value.toFixed(Math.min(Math.max(decimals, 0), 20))}`;
  });
  getElement("coordinates").textContent = lines.join("\n");
}

for (const id of ["show-measured", "show-synthetic", "colour-mode", "min-confidence", "point-size"]) {
  getElement(id).addEventListener("change", drawPlot);
}
getElement("min-confidence").addEventListener("input", (event) => {
  getElement("min-confidence-value").textContent = event.target.value;
});
getElement("reset-camera").addEventListener("click", () => {
  resetCamera();
  drawPlot();
});
