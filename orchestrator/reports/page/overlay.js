// Drawing a photo and its objects into an SVG element, at any zoom.

import { colour } from "data";

const GAP = 2; // In screen pixels. A box lies this far outside its object, so that it hides none of it.
const CHARACTER = 7.2;

/** COCO's compressed counts: five bits to a character, and from the fourth on, each less the one before last. */
function* runs(counts) {
  const lengths = [];
  for (let at = 0; at < counts.length;) {
    let [value, scale, bits] = [0, 1, 32];
    for (; bits & 32; scale *= 32) {
      bits = counts.charCodeAt(at++) - 48;
      value += (bits & 31) * scale;
    }
    lengths.push(value - (bits & 16 ? scale : 0) + (lengths.length > 2 ? lengths.at(-2) : 0));
    yield lengths.at(-1);
  }
}

/** Exactly the mask's pixels, holes included: a strip for each run down a column. */
function maskPath(counts, height) {
  let [path, at, inside] = ["", 0, false];
  for (const length of runs(counts)) {
    const end = at + length;
    while (inside && at < end) {
      const down = Math.min(height - (at % height), end - at);
      path += `M${Math.floor(at / height)} ${at % height}h1v${down}h-1z`;
      at += down;
    }
    [at, inside] = [end, !inside];
  }
  return path;
}

export const caption = ({ name, score }, reviewed) => (reviewed ? name : `${name} ${score.toFixed(2)}`);

export function fitted([width, height], [roomAcross, roomDown], margin = 0) {
  const scale = Math.min(Math.max(roomAcross - 2 * margin, 1) / width, Math.max(roomDown - 2 * margin, 1) / height);
  return d3.zoomIdentity.translate((roomAcross - scale * width) / 2, (roomDown - scale * height) / 2).scale(scale);
}

/** In the photo's own pixels. */
export function drawPhoto(svg, { size: [width, height] }, addresses, objects) {
  const layer = svg.selectAll(".photo").data([0]).join("g").attr("class", "photo");
  const images = layer.selectAll("image").data(addresses, String).join("image").attr("href", String);
  images.attr("width", width).attr("height", height).attr("preserveAspectRatio", "none");
  layer
    .selectAll(".mask")
    .data(
      objects.filter((object) => object.counts),
      (object) => object.counts,
    )
    .join((enter) => enter.append("path").attr("d", (object) => maskPath(object.counts, height)))
    .attr("class", "mask")
    .attr("color", (object) => colour(object.name))
    .raise();
}

export function onScreen([x0, y0, x1, y1], zoom) {
  return [zoom.applyX(x0) - GAP, zoom.applyY(y0) - GAP, zoom.applyX(x1) + GAP, zoom.applyY(y1) + GAP];
}

/** In the screen's pixels, so that lines and names keep their size. A name that would cover another is left out. */
export function drawBoxes(svg, objects, zoom, reviewed, chosen = -1) {
  svg
    .select(".photo")
    .attr("transform", zoom)
    .classed("close", zoom.k > 3);
  const [taken, room] = [[], svg.node().viewBox.baseVal?.width || svg.node().getBoundingClientRect().width];
  const placed = objects.map((object, at) => ({ ...object, at, edges: onScreen(object.box, zoom) }));
  for (const one of placed.toSorted((a, b) => (b.at === chosen) - (a.at === chosen))) {
    const text = caption(one, reviewed);
    const [[left, top], width] = [one.edges, CHARACTER * text.length];
    const [x, y] = [left < room ? Math.min(left, room - width) : left, top < 16 ? top + 14 : top - 5];
    if (taken.some((other) => Math.abs(other.y - y) < 14 && x < other.x + other.width && other.x < x + width)) continue;
    one.sign = { text, x, y, width };
    taken.push(one.sign);
  }
  const area = ({ edges: [x0, y0, x1, y1] }) => (x1 - x0) * (y1 - y0);
  const layer = svg.selectAll(".objects").data([0]).join("g").attr("class", "objects");
  const groups = layer
    .selectAll("g")
    .data(placed.sort((a, b) => area(b) - area(a))) // The smallest lies on top, where it can be clicked.
    .join((enter) => enter.append("g").call((group) => group.append("rect") && group.append("text")))
    .attr("class", (one) => (one.at === chosen ? "object chosen" : "object"))
    .attr("color", (one) => colour(one.name));
  groups
    .select("rect")
    .attr("class", "box")
    .attr("x", (one) => one.edges[0])
    .attr("y", (one) => one.edges[1])
    .attr("width", (one) => one.edges[2] - one.edges[0])
    .attr("height", (one) => one.edges[3] - one.edges[1]);
  groups
    .select("text")
    .attr("x", (one) => one.sign?.x)
    .attr("y", (one) => one.sign?.y)
    .text((one) => one.sign?.text);
}
