// The grid of photos: which are shown, in what order, and their cards.

import { addressOf, view } from "address";
import { classes, colour, masksOf, photos, pictureOf } from "data";
import { isReviewed, objectsOf, tagsOf } from "marks";
import { drawBoxes, drawPhoto, fitted } from "overlay";

const PAGE = 60;
const CARD = [300, 225];
const main = d3.select("main");
const collator = new Intl.Collator(undefined, { numeric: true });
export let chosen = [];
let filters;

/** The mean score of a class's objects, or of all. A tag with no object counts as 0. With neither, there is none. */
function certainty(photo, name) {
  const objects = objectsOf(photo);
  const lacking = tagsOf(photo).filter((tag) => !objects.some((object) => object.name === tag));
  const each = [...objects, ...lacking.map((tag) => ({ name: tag, score: 0 }))];
  return d3.mean(each, (one) => (name && one.name !== name ? undefined : isReviewed(photo) ? 1 : one.score));
}

const ORDERS = {
  teach: (some) => d3.sort(some, isReviewed, (photo) => photo.place),
  least: (some, name) => d3.sort(some, (photo) => certainty(photo, name) ?? 2),
  most: (some, name) => d3.sort(some, (photo) => -(certainty(photo, name) ?? -1)),
  name: (some) => some.sort((a, b) => collator.compare(a.name, b.name)),
};
const SHOWN = { open: (photo) => !isReviewed(photo), reviewed: isReviewed, issues: (photo) => photo.tagIssue };

function involves(photo, name) {
  const suspected = photo.tagIssue ? [classes[photo.tagIssue[1]]] : [];
  return [...tagsOf(photo), ...objectsOf(photo).map((object) => object.name), ...suspected].includes(name);
}

export function tagIssueOf(photo) {
  if (!photo.tagIssue || isReviewed(photo)) return "";
  const [tag, instead] = photo.tagIssue;
  return `${tag === null ? "Not tagged" : `Tagged ${classes[tag]}`}, but looks like ${classes[instead]}`;
}

async function fill(figure, photo) {
  const [objects, reviewed] = [objectsOf(photo), isReviewed(photo)];
  const link = figure.html("").append("a").attr("aria-label", photo.name);
  const svg = link.attr("href", addressOf({ photo: photo.name })).append("svg");
  svg.attr("viewBox", [0, 0, ...CARD].join(" "));
  const caption = figure.append("figcaption");
  const line = (kind, text) => caption.append("div").attr("class", kind).text(text);
  for (const [name, some] of d3.group(objects, (object) => object.name)) {
    const scores = some.slice(0, 3).map((object) => object.score.toFixed(2));
    const listed = reviewed ? some.length : scores.join(", ") + (some.length > 3 ? ` and ${some.length - 3} more` : "");
    line("found", `${name}: ${listed}`).style("--colour", colour(name));
  }
  if (!objects.length) line("", reviewed ? "No object" : "Nothing found");
  line("detail tags", tagsOf(photo).length ? `Tags: ${tagsOf(photo).join(", ")}` : "No tag");
  line("detail name", photo.name);
  if (reviewed) line("", "").append("span").attr("class", "reviewed").text("Reviewed");
  if (tagIssueOf(photo)) line("issue", tagIssueOf(photo));
  drawPhoto(svg, photo, [pictureOf(photo)], objects);
  drawBoxes(svg, objects, fitted(photo.size, CARD), reviewed);
  drawPhoto(svg, photo, [pictureOf(photo)], objectsOf(photo, await masksOf(photo)));
}

export function refresh(photo) {
  main.selectAll("figure").each((own, at, figures) => own === photo && fill(d3.select(figures[at]), photo));
}

export const shownCount = () => main.node().childElementCount;

export function more(count = PAGE) {
  for (const photo of chosen.slice(shownCount(), shownCount() + count)) fill(main.append("figure").datum(photo), photo);
  d3.select("#more").property("hidden", shownCount() >= chosen.length);
}

/** The list stays as it is while photos are reviewed, so that Next and Previous keep their meaning. */
export function choose() {
  const { class: name, order, show, search } = view();
  const [before, words] = [filters, search.trim().toLowerCase()];
  filters = JSON.stringify([name, order, show, words]);
  if (filters === before) return false;
  const kept = photos.filter(
    (photo) =>
      (!name || involves(photo, name)) &&
      (!Object.hasOwn(SHOWN, show) || SHOWN[show](photo)) &&
      photo.name.toLowerCase().includes(words),
  );
  chosen = ORDERS[Object.hasOwn(ORDERS, order) ? order : "teach"](kept, name);
  d3.select("#count").text(`${chosen.length.toLocaleString("en")} of ${photos.length.toLocaleString("en")} photos`);
  main.html("");
  more();
  return true;
}
