// The gallery and its dialog. Names reach this script only as data, and reach the page only as text.
const byId = (id) => document.getElementById(id);
const job = JSON.parse(byId("job").textContent);
const dialog = document.querySelector("dialog");
const photos = Array.from(byId("photos").children, (card) => ({
  card,
  path: JSON.parse(card.dataset.path),
  content: card.dataset.digest || card.dataset.path, // an early export has no digests
  label: JSON.parse(card.dataset.label),
  remark: card.querySelector(".remark").textContent,
  choices: card.dataset.choices.split(" ").map((number) => job.classes[number]),
  isTest: card.classList.contains("test"), // its class is known, and it must stay out of the support
  truth: JSON.parse(card.dataset.truth),
}));
const correctable = photos.filter((photo) => !photo.isTest);
const corrections = new Corrections(job, new Map(correctable.map((photo) => [photo.content, photo.path])));
let queue = []; // the photos that the dialog walks through
let place = 0;
let isJustChanged = false; // whether the user has not moved since the last change

const isCorrected = (photo) => !photo.isTest && corrections.labels.has(photo.content);
const isWithdrawn = (photo) => isCorrected(photo) && corrections.labels.get(photo.content) === WITHDRAWN;
const labelOf = (photo) => (isCorrected(photo) ? corrections.labels.get(photo.content) || "ruling withdrawn" : photo.label);
const allClasses = () => [...new Set([...job.classes, ...corrections.labels.values()])].filter(Boolean);
const shown = () => photos.filter((photo) => !photo.card.hidden);
const confirmable = () => shown().filter((photo) => !isCorrected(photo) && photo.card.classList.contains("confirmable"));
const counted = (number) => `${number} photo${number === 1 ? "" : "s"}`;
const say = (text) => (byId("said").textContent = text);

// A double-click's second half would act on a photo that nobody has seen. Browsers also count slower taps as one.
const DOUBLE_CLICK_MS = 200;
let lastClick = null;
let isSecondClick = false;
function noteClick(event) {
  const target = event.target.closest("button");
  isSecondClick =
    event.detail > 1 && (target !== lastClick?.target || event.timeStamp - lastClick.time < DOUBLE_CLICK_MS);
  lastClick = { target, time: event.timeStamp };
}
const onClick = (button, act) => (button.onclick = () => void (isSecondClick || act()));

// A class's whole name finds that class alone. Other text finds any label or path that has it.
function searchTest() {
  const sought = byId("find").value.trim();
  const meant = classMeant(sought, allClasses());
  if (meant !== undefined) return (photo) => (photo.truth ?? labelOf(photo)) === meant;
  return (photo) => [labelOf(photo), photo.path].some((text) => loosely(text).includes(loosely(sought)));
}

function showCards() {
  const matches = searchTest();
  for (const photo of photos) {
    photo.card.classList.toggle("corrected", isCorrected(photo));
    photo.card.querySelector(".label").textContent = labelOf(photo);
    photo.card.hidden = !(matches(photo) && photo.card.classList.contains(byId("kind").value));
  }
  const count = corrections.labels.size;
  byId("count").textContent = `Showing ${shown().length} of ${photos.length} photos.`;
  byId("confirm").disabled = !confirmable().length;
  byId("confirm").textContent = `Confirm ${confirmable().length || "all"} shown`;
  byId("sure").hidden = true;
  byId("undo").disabled = !corrections.history.length;
  byId("download").disabled = !count || !corrections.rows.size;
  byId("corrections").textContent = count ? ` (${count})` : "";
  byId("where").hidden = !corrections.rows.size;
  byId("command").textContent = corrections.command;
  byId("rerun").hidden = !count || !corrections.isDownloaded;
  byId("unsaved").hidden = !count || corrections.isDownloaded;
  byId("unkept").hidden = corrections.isKept;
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
    remark: isCorrected(photo) ? `(yours; it was ${photo.label})` : photo.remark,
    relation: photo.card.dataset.relation,
    "other-label": job.classes[other.dataset.label],
  };
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;
  for (const control of dialog.querySelectorAll("#choices button, form > *")) control.disabled = photo.isTest;
  for (const [number, button] of [byId("first"), byId("second")].entries()) {
    button.disabled ||= number >= photo.choices.length;
    button.querySelector("bdi").textContent = button.title = photo.choices[number] ?? "";
  }
  byId("typed").value = "";
  byId("question").hidden = true;
  if (!dialog.open) dialog.showModal();
  byId("next").focus();
}

function moveTo(wanted) {
  isJustChanged = false;
  say("");
  enlarge(wanted);
}

function change(pairs) {
  corrections.change(pairs);
  isJustChanged = true;
  showCards();
}

function relabel(label) {
  change([[queue[place].content, label]]);
  say(`Photo ${place + 1} is now ${label}.`);
  if (place === queue.length - 1) dialog.close();
  else enlarge(place + 1);
}

// Takes back the open photo's own label, if the user has come to a photo that has one. Says whether they have.
function undoOpenPhoto() {
  const photo = queue[place];
  if (isCorrected(photo)) {
    say(isWithdrawn(photo) ? "Your ruling stands again." : "Your label is taken back.");
    corrections.change([[photo.content, null]]);
  } else if (!photo.card.classList.contains("ruled")) {
    return false;
  } else if (corrections.ruled.has(photo.content)) {
    say("Your ruling is withdrawn.");
    corrections.change([[photo.content, WITHDRAWN]]);
  } else {
    say("This ruling is in an export or in a list of your own. Give the photo another label to replace it.");
  }
  enlarge(place);
  return true;
}

function undoLastChange() {
  const contents = corrections.undo();
  const photo = contents.length === 1 && correctable.find((one) => one.content === contents[0]);
  if (!photo) return say(contents.length ? `The labels of ${counted(contents.length)} are taken back.` : "");
  if (!queue.includes(photo)) queue = [photo];
  isJustChanged = true;
  enlarge(queue.indexOf(photo));
  say("The last change is taken back.");
}

function undo() {
  if (!dialog.open || isJustChanged || !undoOpenPhoto()) undoLastChange();
  showCards();
}

// `answers` are pairs of a text and its action.
function ask(box, question, answers) {
  const buttons = answers.map(([text, act]) => {
    const button = Object.assign(document.createElement("button"), { textContent: text });
    onClick(button, act);
    return button;
  });
  box.replaceChildren(question, ...buttons);
  box.hidden = false;
  buttons[0].focus();
}

function askToConfirm() {
  const all = confirmable();
  const doubtful = all.filter((photo) => photo.card.matches(".look, .support")).length;
  const warning = doubtful ? ` The model doubts ${doubtful} of them.` : "";
  ask(byId("sure"), `Have you checked the labels of all ${counted(all.length)}?${warning}`, [
    ["Not yet", showCards],
    [`Yes, confirm ${all.length}`, () => change(all.map((photo) => [photo.content, photo.label]))],
  ]);
}

function submitTyped(event) {
  event.preventDefault();
  const typed = byId("typed").value.trim();
  if (!typed) return;
  const meant = classMeant(typed, [...new Set([...allClasses(), "unknown"])]);
  if (meant !== undefined) return relabel(meant);
  const answer = (text, label) => [text, () => relabel(label)];
  const none = answer("None of the classes", "unknown");
  if (loosely(typed) === "unsure") {
    return ask(byId("question"), "Unsure is no class.", [["Skip this photo", () => moveTo(place + 1)], none]);
  }
  const answers = classesLike(typed, allClasses()).slice(0, 3).map((name) => answer(name, name));
  if (NO_CLASS.includes(loosely(typed))) answers.unshift(none);
  if (!answers.length) return relabel(typed);
  ask(byId("question"), "Did you mean", [...answers, answer(`No, a new class: ${typed}`, typed)]);
}

function pressKey(event) {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  const target = (dialog.open ? dialog : byId("bar")).querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (!target) return;
  event.preventDefault();
  if (event.repeat && !key.startsWith("arrow")) return; // a key that is held would label photos unseen
  if (dialog.open) target.focus();
  target.click();
}

function showOnly(kind, name) {
  byId("kind").value = kind;
  byId("find").value = name;
  showCards();
  byId("gallery").scrollIntoView();
}

const firstKind = (kinds) => kinds.find((kind) => document.querySelector(`.card.${kind}`)) ?? "query";
const kindWith = (name) => {
  const own = photos.filter((photo) => (photo.truth ?? labelOf(photo)) === name);
  return ["wrong", "test", "query", "support"].find((kind) => own.some((photo) => photo.card.classList.contains(kind)));
};
const actions = {
  first: () => relabel(queue[place].choices[0]),
  second: () => relabel(queue[place].choices[1]),
  none: () => relabel("unknown"),
  back: undo,
  undo,
  confirm: askToConfirm,
  download: () => {
    corrections.download();
    showCards();
    byId("gallery").scrollIntoView();
  },
};
document.addEventListener("click", noteClick, { capture: true });
for (const [id, act] of Object.entries(actions)) onClick(byId(id), act);
for (const photo of photos) {
  onClick(photo.card, () => {
    queue = shown();
    moveTo(queue.indexOf(photo));
  });
}
for (const link of document.querySelectorAll("[data-find]")) {
  const name = job.classes[link.dataset.find];
  link.disabled = !kindWith(name);
  link.onclick = () => showOnly(kindWith(name) ?? "query", name);
}
for (const tile of document.querySelectorAll("[data-kind]")) tile.onclick = () => showOnly(tile.dataset.kind, "");
dialog.querySelector("form").onsubmit = submitTyped;
dialog.onclose = () => dialog.open || queue[place].card.focus();
document.onkeydown = pressKey;
byId("previous").onclick = () => moveTo(place - 1);
byId("next").onclick = () => moveTo(place + 1);
byId("close").onclick = () => dialog.close();
byId("kind").onchange = byId("find").oninput = showCards;
window.onstorage = window.onpageshow = () => {
  corrections.read();
  showCards();
};
window.onbeforeunload = (event) => {
  if (!corrections.isKept && corrections.labels.size && !corrections.isDownloaded) event.preventDefault();
};

for (const option of byId("kind").options) {
  option.hidden = option.value !== "corrected" && !document.querySelector(`.card.${option.value}`);
}
byId("kind").value = firstKind(["look", "support", "query", "wrong", "test"]);
showCards();
