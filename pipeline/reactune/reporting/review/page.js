// The review page's state, its keys, and its calls to the server.
import {drawItem, element} from "./chat.js";
import {languages} from "./words.js";

const $ = selector => document.querySelector(selector);
const all = selector => [...document.querySelectorAll(selector)];
const POLL_MS = 5000;
const LABELS_FOR_A_RATE = 20;

let language = localStorage.language ?? (navigator.language.startsWith("zh") ? "zh" : "en");
let words = languages[language] ?? languages.en;
let key = "";
let shown = {view: "conversations", item: null, progress: null};
let selected = null; // The hash of the reply that the keys act on, or null for the conversation.
let isBusy = false;
let searchNumber = 0;

async function call(action, body) {
  const headers = {"x-reactune-review": "1", ...(key && {authorization: `Bearer ${key}`})};
  let response, answer;
  try {
    // A body that is text already is sent as it is, so that no large number is rounded.
    const text = typeof body === "string" ? body : JSON.stringify(body);
    response = await fetch(`api/${action}`, {method: "POST", headers, body: text});
    answer = await response.json();
  } catch {
    throw new Error(words.down);
  }
  $("#login").hidden = response.status !== 401;
  if (!response.ok) throw new Error(words.refused + answer.error.message);
  return answer;
}

function report(error, place = $("#error")) {
  place.textContent = error?.message ?? "";
  place.hidden = !error;
}

// A key that is pressed while an answer is awaited is dropped: it would mark an unseen item.
async function act(action, body, errorPlace) {
  if (isBusy) return false;
  isBusy = true;
  document.body.setAttribute("aria-busy", "true");
  try {
    const before = shown.item?.subject;
    shown = await call(action, body);
    selected = null;
    report(null);
    draw(before !== shown.item?.subject);
    return true;
  } catch (error) {
    report(error, errorPlace);
    return false;
  } finally {
    isBusy = false;
    document.body.removeAttribute("aria-busy");
  }
}

function draw(isNewItem) {
  const {view, item, progress} = shown;
  for (const tab of all(".tab")) tab.setAttribute("aria-pressed", tab.id === view);
  $("footer").hidden = !item;
  $("#conversation-actions").hidden = view !== "conversations";
  $("#pair-actions").hidden = view !== "pairs";
  if (!progress) return;
  const nodes = item ? drawItem(item, words) : [element("p", "soft", words.empty[progress.source])];
  $("main").replaceChildren(...nodes);
  drawProgress(progress);
  drawSelection();
  if (isNewItem) scrollTo(0, view === "pairs" ? document.body.scrollHeight : 0);
}

function drawProgress({source, group, labels = 0, labels_needed: needed, ...figures}) {
  const texts = [words.labelled(labels)];
  if (needed === 0) texts.push(words.enough[source]);
  else if (needed) texts.push(words.toGo[source](needed, +(100 * figures.margin).toFixed(1)));
  else if (group) texts.push(words.outOfReach);
  if (figures.conversations_needed) texts.push(words.moreConversations(figures.conversations_needed));
  // A canary's difference is not shown, because its next move would give a side away.
  if (source === "logs" && labels >= LABELS_FOR_A_RATE) texts.push(words.rate(figures.estimate, ...figures.interval));
  if (typeof figures.judge?.agreement === "number") texts.push(words.agreement(figures.judge.agreement));
  $("#progress").textContent = (group ? `${group} · ` : "") + texts.join(" ");
  $("progress").value = needed === 0 ? 1 : needed ? labels / (labels + needed) : 0;
}

const steps = () => shown.item.runs.flatMap(run => run.turns).filter(turn => turn.reply);
const selectedStep = () => steps().find(step => step.reply === selected);

function drawSelection() {
  for (const node of all("[data-reply]")) node.setAttribute("aria-current", node.dataset.reply === selected);
  if (!shown.item) return;
  const pressed = shown.item.choice ?? (selectedStep() ?? shown.item).mark;
  for (const button of all("footer button")) button.setAttribute("aria-pressed", button.id === pressed);
  $("#target").textContent = shown.view === "pairs" ? words.onPair : selected ? words.onReply : words.onConversation;
}

function select(reply) {
  selected = reply;
  drawSelection();
  $("[aria-current=true]")?.scrollIntoView({block: "nearest"});
}

function moveSelection(by) {
  const replies = [null, ...steps().map(step => step.reply)];
  select(replies.at((replies.indexOf(selected) + by) % replies.length));
}

function unfold() {
  const folds = all("main .agent details");
  const open = folds.some(fold => !fold.open);
  for (const fold of folds) fold.open = open;
}

function openEditor() {
  const step = selectedStep() ?? steps().at(-1);
  if (!step || isBusy) return;
  select(step.reply);
  const {answer, calls} = step.correction ?? step;
  const written = calls.map(call => `{"tool": ${JSON.stringify(call.tool)}, "arguments": ${call.arguments}}`);
  const drafts = {answer: answer ?? "", calls: `[${written.join(",\n ") || '{"tool": "", "arguments": {}}'}]`};
  const {kind} = $("#editor form").elements, box = $("textarea");
  let current = kind.value = calls.length ? "calls" : "answer";
  box.value = drafts[current];
  for (const radio of kind) {
    radio.onchange = () => {
      drafts[current] = box.value;
      box.value = drafts[current = kind.value];
    };
  }
  report(null, $("#editor-error"));
  $("#editor").showModal();
  box.focus();
}

async function saveCorrection() {
  const text = $("textarea").value;
  let correction = JSON.stringify({answer: text});
  if ($("#editor form").elements.kind.value === "calls") {
    try {
      correction = `{"calls": ${Array.isArray(JSON.parse(text)) ? text : `[${text}]`}}`;
    } catch {
      return report(new Error(words.badCalls), $("#editor-error"));
    }
  }
  const names = JSON.stringify({subject: shown.item.subject, reply: selected}).slice(1, -1);
  if (await act("label", `{${names}, "correction": ${correction}}`, $("#editor-error"))) $("#editor").close();
}

async function search(start = 0) {
  const number = ++searchNumber, list = $("#results"), view = shown.view;
  const request = {view, text: $("#query").value, only: $("#only").value};
  let found = [];
  try {
    do { // The server stops after a second, and says where to go on.
      const answer = await call("search", {...request, start: found.start ?? start});
      if (number !== searchNumber) return;
      found = Object.assign(answer.results, {start: answer.start});
    } while (!found.length && found.start !== null);
  } catch (error) {
    return report(error);
  }
  if (!start) list.replaceChildren();
  for (const {subject, title, mark} of found) {
    const badge = mark && view !== "pairs" && element("span", `mark ${mark}`, `${words[mark]} `);
    const button = element("button", "", badge, title || "…");
    button.onclick = () => act("show", {view, subject}).then(() => showFinder(false));
    list.append(element("li", "", button));
  }
  $("#found").textContent = !list.children.length ? words.noMatch : view === "pairs" ? "" : words.notSampled;
  $("#more").hidden = found.start === null;
  $("#more").onclick = () => search(found.start);
}

function showFinder(open) {
  $("#finder").hidden = !open;
  if (!open) return document.activeElement.blur();
  scrollTo(0, 0);
  $("#query").focus();
  search();
}

function translate() {
  document.documentElement.lang = language;
  document.title = words.title;
  for (const node of all("[data-words]")) node.textContent = words[node.dataset.words];
  $("#query").placeholder = $("#query").ariaLabel = words.searchFor;
  $("#only").ariaLabel = words.show;
  $("textarea").ariaLabel = words.correctTitle;
  const chosen = $("#only").value || "all";
  $("#only").replaceChildren(...Object.entries(words.filters).map(
    ([value, text]) => new Option(text, value, false, value === chosen)));
  draw(false);
}

function onKey(event) {
  if ($("#editor").open) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) saveCorrection();
    return;
  }
  if (event.key === "Escape" && !event.isComposing) {
    showFinder(false);
    return select(null);
  }
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const name = event.key.toLowerCase();
  const button = all("[data-key]").find(node => node.dataset.key === name && node.checkVisibility());
  const other = shown.item && {j: () => moveSelection(1), k: () => moveSelection(-1), t: unfold}[name];
  if (button && !event.repeat) button.click(); // A key that is held down marks only one item.
  else if (other) other();
  else return;
  event.preventDefault();
}

for (const mark of ["good", "bad", "unsure"]) {
  $(`#${mark}`).onclick = () => act("label", {subject: shown.item.subject, reply: selected, mark});
}
for (const choice of ["a", "b", "both", "neither"]) {
  $(`#${choice}`).onclick = () => act("label", {subject: shown.item.subject, choice});
}
for (const tab of all(".tab")) tab.onclick = () => act("show", {view: tab.id}).then(() => showFinder(false));
$("#undo").onclick = () => act("undo", {});
$("#correct").onclick = openEditor;
$("#cancel").onclick = () => $("#editor").close();
$("#editor form").onsubmit = event => { event.preventDefault(); saveCorrection(); };
$("#find").onclick = () => showFinder($("#finder").hidden);
$("#finder form").onsubmit = event => event.preventDefault();
$("#finder form").oninput = () => search();
$("#login").onsubmit = event => {
  event.preventDefault();
  key = $("#login input").value;
  act("show", {});
};
$("#language").onclick = () => {
  localStorage.language = language = language === "zh" ? "en" : "zh";
  words = languages[language];
  translate();
};
$("main").onclick = event => {
  const reply = event.target.closest("[data-reply]")?.dataset.reply;
  if (reply && !getSelection().toString()) select(reply === selected ? null : reply);
};
// After a click, Space and Enter must scroll the page, and not press that button again.
addEventListener("click", event => event.detail && event.target.closest("footer button, #undo")?.blur());
addEventListener("keydown", onKey);
setInterval(() => shown.progress && !shown.item && act("show", {view: shown.view}), POLL_MS);

translate();
act("show", {});
