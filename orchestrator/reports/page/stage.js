// The open photo: zooming and panning, and choosing, moving, resizing and drawing boxes with a pointer.

import { drawBoxes, drawPhoto, fitted, onScreen } from "overlay";

const HANDLE = 7;
const MAX_SCALE = 64;
// Each moves these edges of x0, y0, x1, y1.
const HANDLES = { nw: [0, 1], n: [1], ne: [2, 1], e: [2], se: [2, 3], s: [3], sw: [0, 3], w: [0] };

/** In order, in whole pixels, inside the photo, and at least a pixel wide and high. */
export function tidyBox([a, b, c, d], [width, height]) {
  const span = (one, other, side) => {
    const low = Math.max(0, Math.min(Math.round(Math.min(one, other)), side - 1));
    return [low, Math.min(Math.max(Math.round(Math.max(one, other)), low + 1), side)];
  };
  const [[x0, x1], [y0, y1]] = [span(a, c, width), span(b, d, height)];
  return [x0, y0, x1, y1];
}

export function movedBox([x0, y0, x1, y1], across, down, [width, height]) {
  const [x, y] = [Math.min(Math.max(across, -x0), width - x1), Math.min(Math.max(down, -y0), height - y1)];
  return tidyBox([x0 + x, y0 + y, x1 + x, y1 + y], [width, height]);
}

export class Stage {
  #svg = d3.select("#stage");
  #zoom = d3.zoom();
  #scene;
  #dragged;

  /** `onBox` is given a box, and the place of its object unless it is new. */
  constructor({ onChoose, onBox }) {
    const isEdit = (event) =>
      !event.button &&
      (event.touches?.length ?? 1) === 1 &&
      (this.drawing || event.shiftKey || event.target.closest(".handle, .chosen"));
    const drag = d3.drag().container(this.#svg.node()).filter(isEdit).clickDistance(3);
    drag.on("start", (start) => this.#drag(start, onBox));
    this.#zoom.clickDistance(3).on("zoom", () => this.#draw());
    this.#svg.call(drag).call(this.#zoom);
    this.#svg.on("click", ({ target }) => {
      if (!target.closest(".handle")) onChoose(target.closest(".object") ? d3.select(target).datum().at : -1);
    });
    new ResizeObserver(() => this.#scene && this.fit()).observe(this.#svg.node());
  }

  get drawing() {
    return this.#svg.classed("drawing");
  }

  set drawing(value) {
    this.#svg.classed("drawing", value);
  }

  get transform() {
    return d3.zoomTransform(this.#svg.node());
  }

  get #room() {
    const { width, height } = this.#svg.node().getBoundingClientRect();
    return [Math.max(width, 1), Math.max(height, 1)];
  }

  #drag(start, onBox) {
    const { target, shiftKey } = start.sourceEvent;
    const { objects, chosen, photo } = this.#scene;
    const edges = target.closest(".handle") && HANDLES[d3.select(target).datum()];
    const at = edges || !(this.drawing || shiftKey) ? chosen : objects.length;
    const from = this.transform.invert([start.x, start.y]);
    start.on("drag", ({ x, y }) => {
      if (!this.#dragged && Math.hypot(x - start.x, y - start.y) <= 3) return;
      const [to, old] = [this.transform.invert([x, y]), objects[at]?.box];
      const shift = [to[0] - from[0], to[1] - from[1]];
      const corners = edges ? old.map((edge, side) => edge + edges.includes(side) * shift[side % 2]) : [...from, ...to];
      this.#dragged = { at, box: old && !edges ? movedBox(old, ...shift, photo.size) : tidyBox(corners, photo.size) };
      this.#draw();
    });
    start.on("end", () => {
      if (this.#dragged) onBox(this.#dragged.box, at < objects.length ? at : undefined);
      this.#dragged = undefined;
    });
  }

  #draw() {
    const { objects, reviewed, name } = this.#scene;
    const [shown, chosen] = [[...objects], this.#dragged?.at ?? this.#scene.chosen];
    if (this.#dragged) shown[chosen] = { name, score: 1, ...objects[chosen], box: this.#dragged.box };
    drawBoxes(this.#svg, shown, this.transform, reviewed, chosen);
    const edges = shown[chosen] && onScreen(shown[chosen].box, this.transform);
    const along = (handle, axis) => {
      const side = HANDLES[handle].find((edge) => edge % 2 === axis);
      return side === undefined ? (edges[axis] + edges[axis + 2] - HANDLE) / 2 : edges[side] - HANDLE * (side < 2);
    };
    this.#svg
      .selectAll(".handle")
      .data(edges ? Object.keys(HANDLES) : [])
      .join("rect")
      .attr("class", "handle")
      .attr("cursor", (handle) => `${handle}-resize`)
      .attr("width", HANDLE)
      .attr("height", HANDLE)
      .attr("x", (handle) => along(handle, 0))
      .attr("y", (handle) => along(handle, 1));
  }

  show(scene) {
    const isNew = scene.photo !== this.#scene?.photo;
    this.#scene = scene;
    drawPhoto(this.#svg, scene.photo, scene.addresses, scene.objects);
    if (isNew) this.fit();
    else this.#draw();
  }

  fit() {
    const whole = fitted(this.#scene.photo.size, this.#room, 2 * HANDLE);
    this.#svg.call(this.#zoom.scaleExtent([whole.k / 2, Math.max(MAX_SCALE, whole.k)]).transform, whole);
  }

  zoomBy(factor) {
    this.#svg.call(this.#zoom.scaleBy, factor);
  }

  panBy(across, down) {
    this.#svg.call(this.#zoom.translateBy, -across / this.transform.k, -down / this.transform.k);
  }

  zoomTo([x0, y0, x1, y1]) {
    this.#svg.call(this.#zoom.scaleTo, fitted([x1 - x0 + 8, y1 - y0 + 8], this.#room).k / 2);
    this.#svg.call(this.#zoom.translateTo, (x0 + x1) / 2, (y0 + y1) / 2);
  }

  /** A box in the middle of what is in view. */
  middle() {
    const [width, height] = this.#room;
    const half = Math.min(width, height) / 10;
    const corner = (sign) => this.transform.invert([width / 2 + sign * half, height / 2 + sign * half]);
    return tidyBox([...corner(-1), ...corner(1)], this.#scene.photo.size);
  }
}
