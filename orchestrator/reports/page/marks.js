// The user's marks. Each is a whole photo's objects, and the tags whose objects are left to the model.

import { byName, classes, masksOf } from "data";

const store = idbKeyval.createStore("wslab", "marks");
const prefix = `${location.pathname}\n`;
const [done, undone] = [[], []];
export const marks = new Map();
export const events = new EventTarget();

const announce = (type, detail) => events.dispatchEvent(new CustomEvent(type, { detail }));

/** Of photos, each with its mark or none. Committing at once lets the write outlive the page. */
function put(...pairs) {
  for (const [photo, mark] of pairs) mark ? marks.set(photo, mark) : marks.delete(photo);
  store("readwrite", (table) => {
    for (const [{ name }, mark] of pairs) mark ? table.put(mark, prefix + name) : table.delete(prefix + name);
    table.transaction.commit();
    return idbKeyval.promisifyRequest(table.transaction);
  }).catch(() => announce("fault"));
}

/** A saved mark is done with once `label` has given the photo other corrections since. */
export async function loadMarks() {
  const stored = await idbKeyval.entries(store).catch(() => announce("fault") && []);
  for (const [key, mark] of stored) {
    const photo = key.startsWith(prefix) && byName.get(key.slice(prefix.length));
    if (!photo || photo.hash !== mark.hash) continue;
    if (mark.saved && photo.corrected && photo.corrected !== mark.base) put([photo]);
    else marks.set(photo, mark);
  }
}

export const isReviewed = (photo) => marks.has(photo) || Boolean(photo.corrected);

/** Those that the page shows. `counts` is there once the masks are given. */
export function objectsOf(photo, masks = []) {
  const fromModel = ([label, score, box], at) => ({ name: classes[label], score, box, counts: masks[at] });
  return marks.get(photo)?.objects ?? photo.objects.map(fromModel);
}

export function tagsOf(photo) {
  const mark = marks.get(photo);
  if (!mark) return photo.tags.map((label) => classes[label]);
  return [...new Set([...mark.objects.map((object) => object.name), ...mark.toFind])];
}

function change(photo, mark, history) {
  history.push([photo, marks.get(photo)]);
  put([photo, mark && { ...mark, saved: false }]);
  announce("change", photo);
  return photo;
}

/** `edit` changes a copy of the photo's mark. Edits with one `gesture` are undone together. */
export async function correct(photo, edit = () => {}, gesture) {
  const objects = objectsOf(photo, await masksOf(photo));
  const mark = structuredClone(marks.get(photo) ?? { objects, toFind: [], hash: photo.hash });
  edit(mark);
  mark.base = photo.corrected;
  mark.toFind = mark.toFind.filter((name) => !mark.objects.some((object) => object.name === name));
  undone.length = 0;
  change(photo, mark, gesture && done.at(-1)?.[2] === gesture && done.at(-1)[0] === photo ? [] : done);
  done.at(-1)[2] = gesture;
}

export const reset = (photo) => marks.has(photo) && change(photo, undefined, done);
export const undo = () => done.length && change(...done.pop().slice(0, 2), undone);
export const redo = () => undone.length && change(...undone.pop().slice(0, 2), done);
export const canUndo = () => done.length > 0;
export const canRedo = () => undone.length > 0;

/** As COCO, which `label --corrections` and `score --truth` read. */
function asCoco() {
  const ids = new Map();
  const idOf = (name) => ids.get(name) ?? ids.set(name, ids.size + 1).get(name);
  const [images, annotations] = [[], []];
  for (const [photo, { objects, toFind }] of marks) {
    const [id, [width, height]] = [images.length + 1, photo.size];
    images.push({ id, file_name: photo.name, width, height, wslab_hash: photo.hash, wslab_to_find: toFind.map(idOf) });
    for (const { name, box, counts } of objects) {
      const bbox = [box[0], box[1], box[2] - box[0], box[3] - box[1]];
      const segmentation = counts ? { size: [height, width], counts } : [];
      const shape = { bbox, area: bbox[2] * bbox[3], iscrowd: 0, segmentation };
      annotations.push({ id: annotations.length + 1, image_id: id, category_id: idOf(name), ...shape });
    }
  }
  return { wslab_corrections: 1, categories: [...ids].map(([name, id]) => ({ id, name })), images, annotations };
}

export function save() {
  if (!marks.size) return;
  const href = URL.createObjectURL(new Blob([JSON.stringify(asCoco())], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: "corrections.json" }).click();
  put(...Array.from(marks, ([photo, mark]) => [photo, { ...mark, saved: true }]));
  announce("change");
}
