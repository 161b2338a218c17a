// Names of files and classes are users' text. They reach the page only through `textContent` and attributes.

const CARDS_ON_A_PAGE = 24;
const MATCHES_SHOWN = 50;
const MILLISECONDS_BETWEEN_LOOKS = 1000;
const NO_SERVER = "The server does not answer. Start `keepsight review` again, and this page goes on.";

const find = (selector, within = document) => within.querySelector(selector);
const grid = find("#cards");
const picker = find("#picker");
const viewer = find("#viewer");

let state = null; // as the server last gave it
let pile = "new";
let start = 0; // of this page, among the photos of the pile
let cards = [];
let cursor = 0;
let shownOrder = null; // the server's `order` when the cards were fetched
let awaitsTeaching = false; // whether the user has done nothing since pressing Teach
let isLoading = false;
let picking = null; // while the picker is open: its card, its matches, and the one that is chosen
let turn = Promise.resolve();

// Requests

async function request(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`/review/${path}`, body ? post : {}).catch(() => {
    throw new Error(NO_SERVER);
  });
  const answer = await response.json().catch(() => ({ error: `The server failed with status ${response.status}.` }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// Keys act on the page at once, and their requests follow in the same order.
function inTurn(work) {
  turn = turn.then(work).catch((error) => showError(error.message));
  return turn;
}

async function refresh() {
  state = await request("state");
  if (find("#error").textContent === NO_SERVER) showError("");
  drawState();
}

async function watch() {
  await inTurn(refresh);
  // Cards must not change under the user's hands, or a key would decide another photo than the one that was seen.
  const mayChange = !cards.length || (awaitsTeaching && state.scan.is_complete);
  if (state && state.order !== shownOrder && mayChange && !isLoading) await load(pile, 0);
  const isBusy = !state?.scan.is_complete || state.teaching.progress === "running";
  setTimeout(watch, MILLISECONDS_BETWEEN_LOOKS / (isBusy ? 2 : 1));
}

function load(wantedPile, wantedStart) {
  setLoading(true);
  return inTurn(async () => {
    try {
      await refresh();
      const from = wantedStart < state.counts[wantedPile] ? wantedStart : 0;
      cards = await request(`cards?pile=${wantedPile}&start=${from}&count=${CARDS_ON_A_PAGE}`);
      [pile, start, cursor, shownOrder, awaitsTeaching] = [wantedPile, from, 0, state.order, false];
      grid.replaceChildren(...cards.map(drawCard));
      scrollTo(0, 0);
      moveTo(0, false);
      drawState();
    } finally {
      setLoading(false);
    }
  });
}

// A photo that has been decided has left its pile.
const leftOnPage = () => cards.filter((card) => pile === "decided" || !card.decided).length;

function setLoading(value) {
  isLoading = value;
  grid.setAttribute("aria-busy", value);
}

// Decisions

function decide(card, classes) {
  const before = card.decided;
  showError("");
  update(card, { decided: classes, ticked: null, isSaving: true });
  inTurn(async () => {
    try {
      const saved = await request("decide", { photo: card.id, labels: classes.map((chosen) => chosen.id) });
      update(card, { decided: saved.decided, isSaving: false });
    } catch (error) {
      update(card, { decided: before, isSaving: false });
      throw new Error(`${card.name} was not saved. ${error.message}`);
    }
    await refresh();
  });
  const place = cards.indexOf(card);
  const next = cards.findIndex((other, at) => at > place && (pile === "decided" || !other.decided));
  if (next >= 0) moveTo(next);
  else if (pile !== "decided") load(pile, start + leftOnPage());
}

function undo() {
  showError("");
  setLoading(true);
  inTurn(async () => {
    try {
      const restored = await request("undo", {});
      if (!cards.some((card) => card.id === restored.id)) {
        cards.unshift(restored);
        grid.prepend(drawCard(restored));
      }
      const place = cards.findIndex((card) => card.id === restored.id);
      update(cards[place], { decided: restored.decided, ticked: null });
      moveTo(place);
      await refresh();
    } finally {
      setLoading(false);
    }
  });
}

const chosenOf = (card) => card.ticked ?? card.decided ?? card.suggested;
const has = (classes, wanted) => classes.some((other) => other.id === wanted.id);

// The model's likeliest classes, and any other that the user has given.
function choicesOf(card) {
  const choices = [...card.choices];
  for (const other of [...(card.added ?? []), ...chosenOf(card)]) {
    if (!has(choices, other)) choices.push(other);
  }
  return choices;
}

// A class decides the photo. A tag is only ticked or unticked, and `accept` then decides.
function choose(card, choice) {
  if (!choice) return;
  if (!state.has_tags) return decide(card, [choice]);
  const chosen = chosenOf(card);
  const ticked = has(chosen, choice) ? chosen.filter((other) => other.id !== choice.id) : [...chosen, choice];
  update(card, { ticked, added: choicesOf(card) });
}

const ACTIONS = {
  accept: (card) => decide(card, chosenOf(card)),
  keep: (card) => card.present && decide(card, card.present),
  none: (card) => decide(card, []),
  relabel: (card) => openPicker(card, false),
  create: (card) => openPicker(card, true),
  view: (card) => enlarge(card.id),
};

// Drawing

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

const namesOf = (classes) => classes.map((chosen) => chosen.name).join(", ") || "none of these";
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const pictureOf = (id) => `/review/photos/${id}`;

function showError(text) {
  Object.assign(find("#error"), { textContent: text, hidden: !text });
}

function drawCard(card) {
  const node = (card.node = find("#card").content.firstElementChild.cloneNode(true));
  Object.assign(find(".photo", node), { src: pictureOf(card.id), onclick: () => enlarge(card.id) });
  Object.assign(find(".name", node), { textContent: card.name, title: card.name });
  node.setAttribute("aria-label", card.name);
  if (card.is_unsure) find(".marks", node).append(element("span", "", "unsure"));
  if (card.is_novel) find(".marks", node).append(element("span", "", "novel"));
  for (const near of card.nearest) {
    const names = near.names.join(", ") || "no tag";
    const picture = Object.assign(new Image(), { src: pictureOf(near.id), alt: "", onclick: () => enlarge(near.id) });
    const figure = Object.assign(element("figure", ""), { title: `Learned as ${names}` });
    figure.append(picture, element("figcaption", "", names));
    find(".nearest", node).append(figure);
  }
  for (const button of node.querySelectorAll("[data-action]")) {
    button.onclick = () => isLoading || ACTIONS[button.dataset.action](card);
  }
  find("[data-action=accept]", node).hidden = !state.has_tags;
  find("[data-action=keep]", node).hidden = !(state.has_tags && card.present);
  node.addEventListener("click", () => moveTo(cards.indexOf(card), false), true);
  node.addEventListener("focusin", () => mark(cards.indexOf(card)));
  drawChoices(card);
  return node;
}

function update(card, changes) {
  drawChoices(Object.assign(card, changes));
}

function drawChoices(card) {
  const verdict = find(".verdict", card.node);
  if (card.decided && !card.ticked) verdict.textContent = `${card.isSaving ? "…" : "✓"} ${namesOf(card.decided)}`;
  else if (card.present) verdict.textContent = `Labelled ${namesOf(card.present)}`;
  else verdict.textContent = "";
  verdict.title = verdict.textContent;
  card.node.classList.toggle("decided", Boolean(card.decided && !card.ticked));
  const buttons = choicesOf(card).map((choice, place) => {
    const button = choiceButton(choice, remarkOn(card, choice));
    if (place < 9) button.prepend(element("kbd", "", place + 1));
    button.setAttribute("aria-pressed", has(chosenOf(card), choice));
    button.onclick = () => isLoading || choose(card, choice);
    return button;
  });
  find(".choices", card.node).replaceChildren(...buttons);
}

function remarkOn(card, choice) {
  if (typeof choice.probability === "number") return `${Math.round(100 * choice.probability)}%`;
  if (choice.is_new) return "new";
  if (!card.present) return "";
  const [isPresent, isSuggested] = [has(card.present, choice), has(card.suggested, choice)];
  if (!state.has_tags) return isPresent ? "its label" : isSuggested ? "likelier" : "";
  return isPresent === isSuggested ? "" : isPresent ? "remove?" : "add?";
}

function choiceButton(choice, remark) {
  const button = element("button", "");
  button.title = choice.id === choice.name ? choice.name : `${choice.name} (${choice.id})`;
  button.append(element("bdi", "label", choice.name), element("span", "share", remark));
  return button;
}

function drawState() {
  const { scan, teaching, unreadable } = state;
  find("#folder").textContent = state.folder;
  for (const button of document.querySelectorAll("[data-pile]")) {
    button.setAttribute("aria-pressed", button.dataset.pile === pile);
    find("b", button).textContent = state.counts[button.dataset.pile].toLocaleString("en");
  }
  const isTeaching = teaching.progress === "running";
  find("#undo").disabled = !state.decisions;
  find("#teach").disabled = isTeaching || !state.decisions;
  find("#teach").textContent = isTeaching ? "Teaching…" : `Teach ${state.untaught ? counted(state.untaught, "decision") : ""}`;

  const sentences = [state.fault];
  if (!scan.is_complete) sentences.push(`Read ${scan.done.toLocaleString("en")} of ${counted(scan.total, "file")} so far.`);
  sentences.push(`Each decision is saved at once in ${state.table}.`);
  find("#status").textContent = sentences.filter(Boolean).join(" ");
  drawNote("#unreadable", unreadable.count && `${counted(unreadable.count, "file")} cannot be read.`, unreadable.first.join("\n"));
  const outcomes = { running: "Teaching. You can go on meanwhile.", done: "Taught.", failed: "Teaching failed." };
  drawNote("#teaching", outcomes[teaching.progress], teaching.output);

  const nothing = {
    new: scan.is_complete ? "No new photo is left to review." : "The first photos are being read.",
    suspects: "No label of a learned photo looks wrong.",
    decided: "Nothing has been decided yet.",
  };
  Object.assign(find("#empty"), { hidden: cards.length > 0 || !shownOrder, textContent: nothing[pile] });
  find("#reorder").hidden = !cards.length || state.order === shownOrder;
  find("#previous").disabled = start === 0;
  find("#next").disabled = start + leftOnPage() >= state.counts[pile];
}

function drawNote(selector, summary, text) {
  find(selector).hidden = !summary;
  find(`${selector} summary`).textContent = summary || "";
  const body = find(`${selector} pre`);
  if (body.textContent === text) return; // or a selection in it would be lost
  body.textContent = text;
  body.scrollTop = body.scrollHeight;
}

function mark(place) {
  cursor = place;
  cards.forEach((card, at) => card.node.setAttribute("aria-current", at === place));
}

function moveTo(place, shouldScroll = true) {
  if (!cards[place]) return;
  mark(place);
  if (!picker.open && !viewer.open) cards[place].node.focus({ preventScroll: true });
  if (shouldScroll) cards[place].node.scrollIntoView({ block: "nearest" });
}

function step(distance) {
  if (cursor + distance >= cards.length && !find("#next").disabled) find("#next").click();
  else moveTo(cursor + distance);
}

function enlarge(id) {
  find("img", viewer).replaceWith(Object.assign(new Image(), { src: `${pictureOf(id)}?large=true`, alt: "" }));
  viewer.showModal();
}

// The picker, for a known class or a new one

function openPicker(card, isCreating) {
  const noun = state.has_tags ? "tag" : "class";
  picking = { card, isCreating };
  find("#picker-title").textContent = isCreating ? `The name of the new ${noun}` : `Find a ${noun} by its name or id`;
  find("#typed").value = "";
  drawMatches();
  picker.showModal();
}

function drawMatches() {
  const typed = find("#typed").value.trim();
  const wanted = typed.toLowerCase();
  const spellings = (known) => [known.name.toLowerCase(), known.id.toLowerCase()];
  const rank = (known) => (spellings(known).includes(wanted) ? 0 : known.name.toLowerCase().startsWith(wanted) ? 1 : 2);
  const matches = state.classes.filter((known) => spellings(known).some((spelling) => spelling.includes(wanted)));
  matches.sort((first, second) => rank(first) - rank(second) || first.name.localeCompare(second.name));
  if (picking.isCreating && !typed) matches.length = 0;
  if (picking.isCreating && typed && !matches.some((known) => rank(known) === 0)) {
    matches.unshift({ id: typed, name: typed, is_new: true });
  }
  picking.matches = matches.slice(0, MATCHES_SHOWN);
  const buttons = picking.matches.map((known) => {
    const button = choiceButton(known, known.is_new ? "new" : known.id === known.name ? "" : known.id);
    button.onclick = () => pick(known);
    return button;
  });
  find("#matches").replaceChildren(...buttons);
  highlight(0);
}

function highlight(place) {
  const buttons = [...find("#matches").children];
  picking.chosen = Math.max(0, Math.min(place, buttons.length - 1));
  buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === picking.chosen));
  buttons[picking.chosen]?.scrollIntoView({ block: "nearest" });
}

function pick(known) {
  if (!known) return;
  picker.close();
  if (!state.has_tags || !has(chosenOf(picking.card), known)) choose(picking.card, known);
}

// Keys and buttons

const KEYS = { Enter: "accept", a: "accept", k: "keep", x: "none", r: "relabel", n: "create", v: "view" };

function workOf(key) {
  const card = cards[cursor];
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const distances = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: columns, ArrowUp: -columns };
  if (key === "u") return undo;
  if (card && key in distances) return () => step(distances[key]);
  if (card && key in KEYS) return () => ACTIONS[KEYS[key]](card);
  if (card && /^[1-9]$/.test(key)) return () => choose(card, choicesOf(card)[key - 1]);
  return null;
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const isOnControl = event.target.closest("button, summary");
  let work = null;
  if (picker.open) {
    if (key === "Enter" && !isOnControl) work = () => pick(picking.matches[picking.chosen]);
    if (key === "ArrowDown" || key === "ArrowUp") work = () => highlight(picking.chosen + (key === "ArrowDown" ? 1 : -1));
  } else if (viewer.open) {
    if (key === "v" || key === "Enter") work = () => viewer.close();
  } else if (!(key === "Enter" && isOnControl)) {
    work = workOf(key);
  }
  if (!work) return;
  event.preventDefault();
  // A key that is held down must not decide photos that nobody has looked at.
  if (!isLoading && (!event.repeat || key.startsWith("Arrow"))) work();
});

for (const button of document.querySelectorAll("[data-pile]")) button.onclick = () => load(button.dataset.pile, 0);
find("#next").onclick = () => load(pile, start + leftOnPage());
find("#previous").onclick = () => load(pile, Math.max(0, start - CARDS_ON_A_PAGE));
find("#reorder").onclick = () => load(pile, 0);
find("#undo").onclick = undo;
for (const kind of ["keydown", "pointerdown"]) addEventListener(kind, () => (awaitsTeaching = false), true);
find("#teach").onclick = () => {
  awaitsTeaching = true;
  showError("");
  inTurn(() => request("teach", {}).then(refresh));
  moveTo(cursor, false);
};
find("#typed").oninput = drawMatches;
find("#cancel").onclick = () => picker.close();
viewer.onclick = () => viewer.close();

watch();
