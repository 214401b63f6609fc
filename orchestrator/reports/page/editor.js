// Reviewing the open photo: what each button and key does.

import { go, view } from "address";
import { byName, classes, colour, masksOf, pictureOf } from "data";
import { chosen as list, tagIssueOf } from "gallery";
import * as marking from "marks";
import { caption } from "overlay";
import { movedBox, Stage, tidyBox } from "stage";

const dialog = document.querySelector("dialog");
const [label, addTag] = ["#label", "#add-tag"].map((id) => document.querySelector(id));
const stage = new Stage({ onChoose: choose, onBox: setBox });
let [photo, chosen, masks] = [undefined, -1, []];

const objects = () => marking.objectsOf(photo, masks);
const correct = (edit, gesture) => marking.correct(photo, edit, gesture);

function choose(at) {
  chosen = at;
  label.value = objects()[at]?.name ?? label.value;
  render();
}

/** A box that is drawn or changed has no mask, until `label` makes one. */
function setBox(box, at, gesture) {
  const name = label.value;
  return correct((mark) => {
    chosen = at ?? mark.objects.length;
    mark.objects[chosen] = { name: mark.objects[chosen]?.name ?? name, score: 1, box };
  }, gesture);
}

function setClass(name) {
  if (name === undefined) return;
  label.value = name;
  const at = chosen;
  if (at >= 0) return correct((mark) => Object.assign(mark.objects[at], { name }));
}

function toggleTag(name) {
  const [had, others] = [marking.tagsOf(photo).includes(name), marking.tagsOf(photo).filter((tag) => tag !== name)];
  chosen = -1;
  return correct((mark) => {
    mark.objects = mark.objects.filter((object) => !had || object.name !== name);
    mark.toFind = had ? others : [...others, name];
  });
}

function step(by, wanted = () => true) {
  const at = list.indexOf(photo);
  const next = by > 0 ? list.slice(at + 1).find(wanted) : list[at - 1];
  if (next) go({ photo: next.name });
}

function arrow(across, down, { shiftKey }) {
  if (chosen < 0) return shiftKey ? stage.panBy(60 * across, 60 * down) : across && step(across);
  const pixels = Math.max(1, Math.round(3 / stage.transform.k));
  const [box, x, y] = [objects()[chosen].box, pixels * across, pixels * down];
  const resized = [box[0], box[1], Math.max(box[2] + x, box[0] + 1), Math.max(box[3] + y, box[1] + 1)];
  return setBox(shiftKey ? tidyBox(resized, photo.size) : movedBox(box, x, y, photo.size), chosen, `arrows ${chosen}`);
}

function reveal(changed) {
  chosen = -1;
  if (changed && changed !== photo) go({ photo: changed.name });
  else render();
}

const toggle = (name) => go({ [name]: view()[name] === "1" ? "0" : "1" }, { replace: true });
const cycle = (by) =>
  objects().length && choose((Math.max(chosen, -(by > 0)) + by + objects().length) % objects().length);

export const ACTIONS = {
  save: marking.save,
  close: () => go({ photo: "" }),
  next: () => step(1),
  previous: () => step(-1),
  accept: () => correct().then(() => step(1, (other) => !marking.isReviewed(other))),
  undo: () => reveal(marking.undo()),
  redo: () => reveal(marking.redo()),
  reset: () => reveal(marking.reset(photo)),
  zoomIn: () => stage.zoomBy(1.5),
  zoomOut: () => stage.zoomBy(1 / 1.5),
  fit: () => stage.fit(),
  draw() {
    stage.drawing = !stage.drawing;
    choose(-1);
  },
  removeFainter() {
    const least = objects()[chosen]?.score;
    if (least === undefined) return;
    chosen = -1;
    return correct((mark) => Object.assign(mark, { objects: mark.objects.filter(({ score }) => score >= least) }));
  },
  remove() {
    const at = chosen;
    chosen = -1;
    return at >= 0 && correct((mark) => mark.objects.splice(at, 1));
  },
};

const removal = ({ shiftKey }) => (shiftKey ? ACTIONS.removeFainter() : ACTIONS.remove());
const KEYS = {
  enter: ACTIONS.accept,
  n: ACTIONS.next,
  p: ACTIONS.previous,
  j: () => cycle(1),
  k: () => cycle(-1),
  delete: removal,
  backspace: removal,
  c: () => setClass(classes[(label.selectedIndex + 1) % classes.length]),
  b: () => setBox(stage.middle()),
  d: ACTIONS.draw,
  t: () => toggleTag(label.value),
  z: ({ shiftKey }) => (shiftKey ? ACTIONS.redo() : ACTIONS.undo()),
  r: ACTIONS.reset,
  s: ACTIONS.save,
  f: () => chosen >= 0 && stage.zoomTo(objects()[chosen].box),
  o: () => toggle("boxes"),
  m: () => toggle("masks"),
  l: () => toggle("names"),
  "+": ACTIONS.zoomIn,
  "=": ACTIONS.zoomIn,
  "-": ACTIONS.zoomOut,
  0: ACTIONS.fit,
  ...Object.fromEntries(d3.range(9).map((at) => [at + 1, () => setClass(classes[at])])),
  arrowleft: (event) => arrow(-1, 0, event),
  arrowright: (event) => arrow(1, 0, event),
  arrowup: (event) => arrow(0, -1, event),
  arrowdown: (event) => arrow(0, 1, event),
  escape: () => (chosen >= 0 ? choose(-1) : stage.drawing ? ACTIONS.draw() : ACTIONS.close()),
};

function renderPanel(reviewed) {
  const at = list.indexOf(photo);
  d3.select("#title").text(photo.name);
  d3.select("#place").text(at < 0 ? "" : `${(at + 1).toLocaleString("en")} / ${list.length.toLocaleString("en")}`);
  d3.select("#status")
    .classed("reviewed", reviewed)
    .text(reviewed ? "Reviewed" : "");
  d3.select("#tag-issue").text(tagIssueOf(photo));
  d3.select("#tags")
    .selectAll("button")
    .data(marking.tagsOf(photo))
    .join("button")
    .attr("title", "Remove this tag, and its objects")
    .text((name) => `${name} ×`)
    .on("click", (_, name) => toggleTag(name));
  d3.select("#objects")
    .selectAll("li")
    .data(objects().map((object, place) => ({ ...object, place })))
    .join((enter) => enter.append("li").call((item) => item.append("button").attr("class", "found")))
    .select("button")
    .attr("aria-pressed", ({ place }) => place === chosen)
    .style("--colour", ({ name }) => colour(name))
    .text((object) => caption(object, reviewed))
    .on("click", (_, { place }) => choose(place))
    .on("dblclick", (_, { box }) => stage.zoomTo(box));
  const able = {
    remove: chosen >= 0,
    removeFainter: chosen >= 0,
    undo: marking.canUndo(),
    redo: marking.canRedo(),
    reset: marking.marks.has(photo),
  };
  for (const [name, can] of Object.entries(able)) d3.select(`[data-do=${name}]`).property("disabled", !can);
  d3.select("[data-do=draw]").attr("aria-pressed", stage.drawing);
}

export function render() {
  if (!photo) return;
  const [reviewed, addresses] = [marking.isReviewed(photo), [...new Set([pictureOf(photo), pictureOf(photo, true)])]];
  stage.show({ photo, addresses, objects: objects(), chosen, reviewed, name: label.value });
  renderPanel(reviewed);
}

/** Show the photo that the address names, or none. */
export async function follow() {
  const wanted = byName.get(view().photo);
  if (wanted === photo) return;
  [photo, chosen, masks] = [wanted, -1, []];
  if (!wanted) return dialog.close();
  if (!dialog.open) dialog.showModal();
  label.value = marking.tagsOf(photo)[0] ?? label.value;
  render();
  const loaded = await masksOf(wanted);
  if (photo !== wanted) return;
  masks = loaded;
  render();
  const coming = list[list.indexOf(photo) + 1];
  if (coming) new Image().src = pictureOf(coming, true);
}

addTag.add(new Option("Add…", ""));
for (const name of classes) for (const select of [label, addTag]) select.add(new Option(name, name));
label.onchange = () => setClass(label.value);
addTag.onchange = () => {
  if (!marking.tagsOf(photo).includes(addTag.value)) toggleTag(addTag.value);
  addTag.value = "";
};
dialog.oncancel = (event) => {
  event.preventDefault();
  ACTIONS.close();
};
// After a click, Enter should accept the photo, and not press that button again.
const focusStage = () => document.querySelector("#stage").focus({ preventScroll: true });
dialog.addEventListener("click", (event) => event.detail && event.target.closest("button, label") && focusStage());
dialog.addEventListener("change", (event) => event.target.matches("select") && focusStage());

// An edit may wait for the photo's masks, so keys take their turns.
let lastKey = Promise.resolve();
addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isTheBrowsers = event.altKey || ((event.ctrlKey || event.metaKey) && !["z", "s"].includes(key));
  const isTheControls =
    event.target.closest(key === "enter" ? "button, select, summary" : "select") && key !== "escape";
  if (!photo || isTheBrowsers || isTheControls || !Object.hasOwn(KEYS, key)) return;
  event.preventDefault();
  lastKey = lastKey.then(() => photo && KEYS[key](event)).catch(reportError);
});
