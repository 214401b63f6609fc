// Joins the address, the filters, the gallery and the editor.

import { go, view } from "address";
import { classes, photos } from "data";
import { ACTIONS, follow, render } from "editor";
import { choose, more, refresh, shownCount } from "gallery";
import { events, loadMarks, marks } from "marks";

const OVERLAYS = ["boxes", "masks", "names"];
const controls = document.querySelectorAll("input[name], select[name]");
let lastChanged;

function showAddress() {
  const now = view();
  for (const control of controls) {
    if (control.type === "checkbox") control.checked = now[control.name] === "1";
    else control.value = now[control.name];
  }
  for (const name of OVERLAYS) document.body.classList.toggle(`no-${name}`, now[name] !== "1");
  if (choose()) {
    const { shown = 0, top = 0 } = history.state ?? {};
    more(Math.max(shown - shownCount(), 0));
    scrollTo(0, top);
  }
  follow();
}

function showMarks() {
  const unsaved = d3.sum(marks.values(), (mark) => !mark.saved);
  d3.selectAll(".marked").text(marks.size ? `${marks.size} reviewed, ${unsaved ? `${unsaved} not` : "all"} saved` : "");
  d3.selectAll("[data-do=save]").property("disabled", !marks.size);
}

const keepPlace = () => history.replaceState({ shown: shownCount(), top: scrollY }, "");

for (const name of classes) document.querySelector("#class").add(new Option(name, name));
d3.select("option[value=issues]").text(`Likely wrong tags (${d3.sum(photos, (photo) => Boolean(photo.tagIssue))})`);
for (const control of controls) {
  control.oninput = ({ target: { name, value, checked } }) => {
    if (OVERLAYS.includes(name)) return go({ [name]: checked ? "1" : "0" }, { replace: true });
    if (name !== "search" || lastChanged !== name) history.pushState(null, "");
    else history.replaceState(null, "");
    go({ [name]: value }, { replace: true });
    lastChanged = name;
  };
}
for (const button of document.querySelectorAll("[data-do]")) button.onclick = () => ACTIONS[button.dataset.do]();
document.querySelector("form").onsubmit = (event) => event.preventDefault();
document.querySelector("#more").onclick = () => more();
document.querySelector("main").onclick = (event) => {
  if (!event.target.closest("a") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  go({ photo: d3.select(event.target.closest("figure")).datum().name });
};
events.addEventListener("change", ({ detail: photo }) => {
  refresh(photo);
  showMarks();
  render();
});
events.addEventListener("fault", () => {
  const text = "This browser does not keep your marks. Save them before you reload or close the page.";
  d3.select("#fault").property("hidden", false).text(text);
});

await loadMarks();
history.scrollRestoration = "manual";
addEventListener("popstate", showAddress);
let resting;
addEventListener("scroll", () => {
  clearTimeout(resting);
  resting = setTimeout(keepPlace, 100);
});
showAddress();
showMarks();
const nearTheEnd = new IntersectionObserver(([entry]) => entry.isIntersecting && more(), { rootMargin: "600px" });
nearTheEnd.observe(document.querySelector("#more"));
