// Names reach the page only through textContent, so they stay text.
const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const store = new DecisionStore(data);
const isMultilabel = data.emptyLabel !== null;
const picker = new (isMultilabel ? ClassCheckboxes : ClassList)(data, getElement("class"));
const TYPICAL_IMAGE_COUNT = 4;
const DOUBLE_TAP_MS = 500;
let currentIndex = 0;
let lastTap = {};

const toDataUrl = (jpeg) => `data:image/jpeg;base64,${jpeg}`;

function createImage(jpeg, alt) {
  return Object.assign(new Image(), { src: toDataUrl(jpeg), alt, title: alt });
}

function subtractClasses(label, otherLabel) {
  const otherNames = splitLabel(data, otherLabel);
  return splitLabel(data, label).filter((name) => !otherNames.includes(name));
}

// The typical images are of the classes that `otherLabel` lacks, or of all if it lacks none.
function showLabel(role, label, otherLabel) {
  const disputedNames = subtractClasses(label, otherLabel);
  const images = (disputedNames.length ? disputedNames : splitLabel(data, label))
    .flatMap((name) => (data.typical[data.classes.indexOf(name)] ?? []).map((jpeg, rank) => ({ jpeg, name, rank })))
    .sort((first, second) => first.rank - second.rank)
    .slice(0, TYPICAL_IMAGE_COUNT);
  getElement(role).textContent = label || data.emptyLabel;
  getElement(`typical-${role}`).replaceChildren(...images.map(({ jpeg, name }) => createImage(jpeg, name)));
}

function formatChange({ label, suggested }) {
  const added = subtractClasses(suggested, label).map((name) => `adds ${name}, `);
  const removed = subtractClasses(label, suggested).map((name) => `removes ${name}, `);
  return [...added, ...removed].join("");
}

function showIssue(index) {
  currentIndex = Math.max(0, Math.min(index, data.issues.length - 1));
  const issue = data.issues[currentIndex];
  getElement("reason").textContent = `${currentIndex + 1} of ${data.issues.length}: ${issue.reason}`;
  getElement("image").src = toDataUrl(issue.image);
  getElement("path").textContent = issue.path;
  showLabel("label", issue.label, issue.suggested);
  showLabel("suggested", issue.suggested, issue.label);
  getElement("change").textContent = isMultilabel ? formatChange(issue) : "";
  getElement("suggestion").hidden = getElement("relabel").disabled = !issue.suggested;
  picker.label = getDecidedLabel(store.listEntries()[currentIndex].decision) ?? (issue.suggested || issue.label);
  showDecisions();
  const strip = getElement("all");
  strip.scrollTop = strip.children[currentIndex].offsetTop - strip.firstChild.offsetTop;
}

function showDecisions() {
  const entries = store.listEntries();
  const decidedCount = entries.filter((entry) => entry.decision).length;
  const unsavedCount = entries.filter((entry) => entry.isUnsaved).length;
  const unlistedItems = entries.slice(data.issues.length).filter((entry) => entry.decision).map(
    ({ row, decision }) => Object.assign(document.createElement("li"), { textContent: `${row[0]}: ${decision}` }),
  );
  getElement("count").textContent = `${decidedCount} decided, ${unsavedCount} unsaved`;
  getElement("unlisted-count").textContent = unlistedItems.length;
  getElement("unlisted-items").replaceChildren(...unlistedItems);
  getElement("unlisted").hidden = !unlistedItems.length;
  getElement("volatile").hidden = store.isPersistent;
  getElement("save").hidden = getElement("clear-all").hidden = !entries.length;
  getElement("saved").hidden = unsavedCount > 0 || !decidedCount;
  getElement("command").textContent = `${data.command} ~/Downloads/${store.getLastSave().fileName}`;
  [...getElement("all").children].forEach((button, i) => {
    const { decision, isUnsaved } = entries[i];
    const status = `${decision || "undecided"}${isUnsaved ? " (unsaved)" : ""}`;
    button.dataset.decision = decision.split(" ")[0];
    button.lastChild.textContent = `${button.dataset.decision}${isUnsaved ? " *" : ""}`;
    button.classList.toggle("unsaved", isUnsaved);
    button.setAttribute("aria-label", `${data.issues[i].path}: ${status}`);
    button.setAttribute("aria-current", i === currentIndex);
    if (i === currentIndex) getElement("decision").textContent = status;
  });
}

function recordDecision(decision) {
  store.setDecision(data.rows[currentIndex], decision);
  document.activeElement.blur();
  showIssue(decision ? currentIndex + 1 : currentIndex);
}

function clearAllDecisions() {
  if (!confirm("Undecide every image of this review? Saved files are not changed.")) return;
  for (const { row, decision } of store.listEntries()) if (decision) store.setDecision(row, "");
  if (data.issues.length) showIssue(0);
  else showDecisions();
}

// The second click of a double click would decide the next image unseen. Not every touch browser
// counts taps in `detail`, which is 0 for a key press.
function isRepeatedClick(event) {
  const isTap = event.detail > 0 && matchMedia("(pointer: coarse)").matches;
  if (!isTap) return event.detail > 1;
  if (event.target === lastTap.target && event.timeStamp - lastTap.time < DOUBLE_TAP_MS) return true;
  lastTap = { target: event.target, time: event.timeStamp };
  return false;
}

function relabelImage(label) {
  recordDecision(label === (data.issues[currentIndex].label || data.emptyLabel) ? "keep" : `relabel ${label}`);
}

// Each save has a new name. A browser would rename a second file of the same name, and the command
// would then apply the first.
function saveCsv() {
  const entries = store.listEntries();
  const column = data.columns.indexOf("decision");
  const rows = entries.map(({ row, decision }) => row.with(column, decision));
  const time = Math.max(Date.now(), store.getLastSave().time + 1000);
  const localTime = new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString();
  const fileName = `${data.fileStem}-${localTime.slice(0, 19).replace(/[-:]/g, "").replace("T", "-")}.csv`;
  const quoteField = (cell) => `"${cell.replaceAll('"', '""')}"`;
  const lines = [data.columns, ...rows].map((row) => `${row.map(quoteField).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  store.recordSave(entries, fileName, time);
  showDecisions();
  getElement("saved").scrollIntoView({ block: "nearest" });
}

const actions = {
  keep: () => recordDecision("keep"),
  relabel: () => relabelImage(data.issues[currentIndex].suggested),
  choose: () => relabelImage(picker.label),
  drop: () => recordDecision("drop"),
  clear: () => recordDecision(""),
  back: () => showIssue(currentIndex - 1),
  next: () => showIssue(currentIndex + 1),
  save: saveCsv,
  "clear-all": clearAllDecisions,
};
const keys = new Map(Object.entries({
  k: "keep", r: "relabel", d: "drop", u: "clear", s: "save", arrowleft: "back", arrowright: "next",
}));

function onKey(event) {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (!data.issues.length && key !== "s") return;
  if (event.repeat && !key.startsWith("arrow")) return; // a held key must not decide unseen images
  const isPicking = getElement("class").contains(event.target);
  if (isPicking && key === "enter") actions.choose();
  else if (isPicking && key === "escape") event.target.blur();
  else if (picker.handleKey(event)) return;
  else if (key === "c") picker.focus();
  else if (keys.has(key)) getElement(keys.get(key)).click();
  else return;
  event.preventDefault();
}

store.importLegacyDecisions();
for (const [id, action] of Object.entries(actions)) {
  getElement(id).onclick = (event) => {
    if (id === "back" || id === "next" || !isRepeatedClick(event)) action();
  };
}
addEventListener("keydown", onKey);
addEventListener("storage", showDecisions);
addEventListener("beforeunload", (event) => {
  if (store.listEntries().some((entry) => entry.isUnsaved)) event.preventDefault();
});
if (data.issues.length) {
  data.issues.forEach((issue, i) => {
    const button = getElement("all").appendChild(document.createElement("button"));
    button.append(createImage(issue.image, issue.path), document.createElement("span"));
    button.onclick = () => showIssue(i);
  });
  document.querySelector("main").hidden = false;
  showIssue(store.listEntries().findIndex((entry) => !entry.decision));
} else showDecisions();
