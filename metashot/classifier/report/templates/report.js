"use strict";
// Names reach this script only as data, and reach the page only as text.
const byId = (id) => document.getElementById(id);
const classes = Array.from(byId("classes").options, (option) => JSON.parse(option.dataset.name));
const dialog = document.querySelector("dialog");
const choices = Array.from(byId("choices").children);
const photos = Array.from(byId("photos").children, (card) => ({
  card,
  path: JSON.parse(card.dataset.path),
  label: card.querySelector(".label").textContent,
  remark: card.querySelector(".remark").textContent,
  choices: card.dataset.choices.split(" ").map((number) => classes[number]),
}));
const corrections = new Map(); // by path, since a photo may have several cards
let queue = []; // the photos that the dialog walks through
let place = 0;
let isSaved = true;

const labelOf = (photo) => corrections.get(photo.path) ?? photo.label;

function showCards() {
  const sought = byId("find").value.trim().toLowerCase();
  for (const photo of photos) {
    photo.card.classList.toggle("corrected", corrections.has(photo.path));
    photo.card.querySelector(".label").textContent = labelOf(photo);
    const matches = [labelOf(photo), photo.remark, photo.path].some((text) => text.toLowerCase().includes(sought));
    photo.card.hidden = !(matches && photo.card.classList.contains(byId("kind").value));
  }
  byId("count").textContent = `Showing ${photos.filter((photo) => !photo.card.hidden).length} of ${photos.length} photos.`;
  byId("download").disabled = !corrections.size;
  byId("download").textContent = `Download corrections${corrections.size ? ` (${corrections.size})` : ""}`;
}

function enlarge(wanted) {
  place = Math.min(Math.max(wanted, 0), queue.length - 1);
  const photo = queue[place];
  const other = byId(`support${photo.card.dataset.other}`);
  byId("large").src = photo.card.querySelector("img").src;
  byId("other").src = other.src;
  const texts = {
    path: `${place + 1} of ${queue.length}: ${photo.path}`,
    label: labelOf(photo),
    remark: corrections.has(photo.path) ? `(yours; it was ${photo.label})` : photo.remark,
    relation: photo.card.dataset.relation,
    "other-label": classes[other.dataset.label],
  };
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;
  for (const number of [0, 1]) {
    choices[number].hidden = number >= photo.choices.length;
    choices[number].querySelector("bdi").textContent = photo.choices[number] ?? "";
  }
  byId("typed").value = "";
  if (!dialog.open) dialog.showModal();
  byId("next").focus();
}

// With no label, it takes a correction back.
function relabel(label) {
  if (label) corrections.set(queue[place].path, label);
  else corrections.delete(queue[place].path);
  isSaved = !corrections.size;
  showCards();
  if (label && place === queue.length - 1) dialog.close();
  else enlarge(place + Boolean(label));
}

// As `metashot.text.cell`: a spreadsheet must not take a name for a formula.
function cell(text) {
  const isLive = /^'*([\t\r\n]|\s*[=+\-@])/.test(text.normalize("NFKC"));
  return `"${isLive ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function download() {
  const rows = Array.from(corrections, (row) => `${row.map(cell).join(",")}\r\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeffpath,label\r\n", ...rows], { type: "text/csv" }));
  link.download = "corrections.csv";
  link.click();
  isSaved = true;
  byId("saved").hidden = false;
}

for (const photo of photos) {
  photo.card.onclick = () => {
    queue = photos.filter((shown) => !shown.card.hidden);
    enlarge(queue.indexOf(photo));
  };
}
for (const link of document.querySelectorAll("[data-find]")) {
  link.onclick = () => {
    byId("find").value = classes[link.dataset.find];
    byId("kind").value = "card";
    showCards();
  };
}
choices.forEach((button, number) => {
  button.onclick = () => relabel([queue[place].choices[0], queue[place].choices[1], "unknown", null][number]);
});
dialog.querySelector("form").onsubmit = (event) => {
  event.preventDefault();
  const typed = byId("typed").value.trim();
  const alike = classes.filter((name) => name.toLowerCase() === typed.toLowerCase());
  if (typed) relabel(alike.length === 1 ? alike[0] : typed);
};
dialog.onkeydown = (event) => {
  if (event.target === byId("typed") || event.ctrlKey || event.metaKey || event.altKey) return;
  const target =
    byId({ ArrowLeft: "previous", ArrowRight: "next", "/": "typed" }[event.key]) ??
    choices.find((button) => button.dataset.key === event.key.toLowerCase() && !button.hidden);
  if (!target) return;
  event.preventDefault();
  target.focus();
  target.click();
};
dialog.onclose = () => queue[place].card.focus();
byId("previous").onclick = () => enlarge(place - 1);
byId("next").onclick = () => enlarge(place + 1);
byId("close").onclick = () => dialog.close();
byId("kind").onchange = byId("find").oninput = showCards;
byId("download").onclick = download;
window.onbeforeunload = (event) => {
  if (!isSaved) event.preventDefault();
};

for (const option of byId("kind").options) {
  option.hidden = !["card", "corrected"].includes(option.value) && !document.querySelector(`.card.${option.value}`);
}
byId("kind").value = document.querySelector(".card.look") ? "look" : "card";
showCards();
