// What wslab wrote into the page, and beside it.

export const { classes, photos, pictures } = JSON.parse(document.querySelector("#data").textContent);
export const byName = new Map(photos.map((photo) => [photo.name, photo]));
const labels = new Map(classes.map((name, label) => [name, label]));

const COLOURS = (
  "ff3b5c 2ee66b 38a8ff ffe119 f562f0 ff9430 42f4e8 a98bff bfef45 ffffff " +
  "fabed4 4aa79c c98f4e aaffc3 6b7cff a9a9a9 fffac8 a0a820 d1607a b5dcff"
).split(" ");

export function colour(name) {
  const label = labels.get(name) ?? 0;
  return label < COLOURS.length ? `#${COLOURS[label]}` : `hsl(${(label * 137.5) % 360} 90% ${50 + 12 * (label % 3)}%)`;
}

export const pictureOf = (photo, whole) => `${pictures}/${photo.hash}${whole && photo.large ? "-whole" : ""}.jpg`;

// A page on a disk may not fetch a file, but may run one.
const waiting = new Map();
globalThis.wslabMasks = (key, masks) => waiting.get(key).resolve(masks);

/** Each object's mask, as COCO's compressed counts. */
export function masksOf(photo) {
  if (!photo.masks) return Promise.resolve([]);
  if (!waiting.has(photo.masks)) {
    const { resolve } = waiting.set(photo.masks, Promise.withResolvers()).get(photo.masks);
    const script = Object.assign(document.createElement("script"), { src: `${pictures}/${photo.masks}.js` });
    script.onload = () => script.remove();
    script.onerror = () => resolve([]);
    document.head.append(script);
  }
  return waiting.get(photo.masks).promise;
}
