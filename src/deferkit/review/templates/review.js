"use strict";
// A user's text only ever goes into textContent.
const $ = (selector) => document.querySelector(selector);
const token = new URLSearchParams(location.search).get("token");
const tab = crypto.randomUUID();
const LONG_TEXT = 80;
const SMALL_IMAGE = 128;
let view = { state: "starting" };
let reviewer = localStorage.getItem("reviewer") || "";
let skipped = [];
let keys = new Map();
let busy = false;

async function post(path, body) {
  const headers = { "Content-Type": "application/json", "X-Token": token };
  let response;
  try {
    response = await fetch(path, { method: "POST", headers, body: JSON.stringify({ ...body, by: reviewer }) });
  } catch {
    throw new Error("deferkit has stopped. Your earlier answers are safe: run the same command to go on.");
  }
  const content = await response.json().catch(() => ({}));
  if (response.status === 409) return { notice: content.error };
  if (!response.ok) throw new Error(content.error || "Open the address that deferkit printed last.");
  return content;
}

// One step at a time, so that a double click cannot answer the next case too.
async function step(action, failure = "") {
  if (busy) return;
  busy = true;
  try {
    $("#notice").textContent = (await action()) || "";
  } catch (error) {
    $("#notice").textContent = failure + error.message;
  }
  busy = false;
  if (view.state === "choosing") setTimeout(() => step(show), 250);
}

async function show(wanted = null) {
  const before = view;
  view = await post("/view", { tab, case: wanted, skipped });
  const ended = !["asking", "choosing"].includes(view.state);
  const left = view.state === "finished" ? 0 : view.left;
  $("#count").textContent = `${view.given} answered, ${left} left`;
  Object.assign($("#progress"), { max: view.given + left, value: view.given });
  $("#asking").hidden = view.state !== "asking";
  $("#choosing").hidden = view.state !== "choosing";
  $("#ended").hidden = !ended;
  $("#choosing h1").textContent = left ? "Choosing the next cases…" : "Making the router…";
  if (view.state === "asking") drawCase();
  if (ended) drawEnd();
  if (view.state !== before.state || view.case !== before.case) {
    scrollTo(0, 0);
    const searches = view.state === "asking" && !$("#search").hidden && matchMedia("(pointer: fine)").matches;
    (searches ? $("#search") : $("section:not([hidden]) h1")).focus({ preventScroll: true });
    $("#spoken").textContent = view.case ? `Case ${view.case}. ${left} left.` : "";
  }
}

function element(name, text, className = "") {
  return Object.assign(document.createElement(name), { textContent: text, className });
}

function drawCase() {
  $("#question").textContent = view.question;
  $("#guidance").hidden = !view.guidance;
  $("#guidance p").textContent = view.guidance;
  $("#case").textContent = `Case ${view.case}` + (view.answer ? ". You answered this one, and may change it." : "");
  $("#fields").replaceChildren(...view.fields.flatMap(([name, text, picture]) => {
    const width = picture || text.length > LONG_TEXT ? "wide" : "";
    const value = element("dd", picture ? "" : text || "blank", picture || text ? width : "blank");
    if (picture) {
      const image = Object.assign(new Image(), { alt: `The ${name} to judge`, src: `data:image/png;base64,${picture}` });
      image.onload = () => image.classList.toggle("small", image.naturalWidth < SMALL_IMAGE);
      value.append(image);
    }
    return [element("dt", name, width), value];
  }));
  const areKeys = view.classes.every((name) => /^[a-z0-9]$/.test(name));
  $("#search").hidden = areKeys || view.classes.length <= 10;
  $("#search").value = "";
  keys = new Map($("#search").hidden ? view.classes.map((name, n) => [areKeys ? name : `${(n + 1) % 10}`, name]) : []);
  drawAnswers();
  $("#pass").setAttribute("aria-pressed", view.answer?.value === null);
  $("#back").disabled = !earlier();
  $("#skip span").textContent = view.answer ? "Next" : "Skip";
}

function matches() {
  const typed = $("#search").value.trim().toLowerCase();
  const rank = (name) => (name.toLowerCase() === typed ? 0 : name.toLowerCase().startsWith(typed) ? 1 : 2);
  return view.classes.filter((name) => name.toLowerCase().includes(typed)).sort((a, b) => rank(a) - rank(b));
}

function drawAnswers() {
  const keyOf = new Map([...keys].map(([key, name]) => [name, key]));
  $("#answers").replaceChildren(...matches().map((name) => {
    const button = element("button", name);
    if (keyOf.has(name)) button.setAttribute("aria-keyshortcuts", keyOf.get(name));
    if (keyOf.has(name) && keyOf.get(name) !== name) {
      button.prepend(Object.assign(element("kbd", keyOf.get(name)), { ariaHidden: "true" }), " ");
    }
    if (view.answer) button.setAttribute("aria-pressed", view.answer.value === name);
    button.onclick = (event) => event.detail < 2 && answer(name);
    return button;
  }));
}

function drawEnd() {
  const [verdict, ...figures] = view.text.split("\n\n");
  $("#ended h1").textContent = view.router ? "Thank you. That was the last case." : "The router could not be made";
  $("#verdict").textContent = verdict.replaceAll("\n", view.router ? " " : "\n");
  $("#figures").textContent = figures.join("\n\n");
  $("#router").hidden = !view.router;
  $("#router code").textContent = view.router;
}

function answer(value) {
  step(async () => {
    const { notice } = await post("/answer", { case: view.case, answer: value, previous: view.answer });
    await show().catch(() => {});
    return notice;
  }, "That answer was not saved. ");
}

function earlier() {
  return view.answer ? view.mine[view.mine.indexOf(view.case) - 1] : view.mine.at(-1);
}

$("#pass").onclick = (event) => event.detail < 2 && answer(null);
$("#back").onclick = () => step(() => show(earlier()));
$("#skip").onclick = () => step(async () => {
  const left = view.case;
  if (view.answer) return show(view.mine[view.mine.indexOf(left) + 1]);
  skipped = [...skipped.filter((each) => each !== left), left];
  await show();
  if (skipped.includes(view.case)) return "Only skipped cases are left in this round. Answer, or choose Can't tell.";
});
$("#search").oninput = drawAnswers;
$("#name").value = reviewer;
$("#name").oninput = () => localStorage.setItem("reviewer", (reviewer = $("#name").value.trim()));

addEventListener("keydown", (event) => {
  if (view.state !== "asking" || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const isSearching = event.target === $("#search") && $("#search").value;
  const button = { "?": "#pass", ArrowLeft: "#back", ArrowRight: "#skip" }[event.key];
  if (event.target === $("#name")) {
    if (event.key === "Enter") $("#question").focus();
    return;
  }
  if (isSearching) {
    if (event.key === "Enter" && matches().length) answer(matches()[0]);
    return;
  }
  if (button) $(button).click();
  else if (keys.has(event.key)) answer(keys.get(event.key));
  else if (event.key === "/" && !$("#search").hidden) $("#search").focus();
  else return;
  event.preventDefault();
});

step(show);
