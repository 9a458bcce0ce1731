const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const colour = (index) => `oklch(0.55 0.13 ${(250 + index * 137.5) % 360})`;

// Children go in as nodes or text, never as markup.
function make(tag, { style, ...properties } = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  Object.assign(node.style, style);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

function when(seconds) {
  const date = new Date(seconds * 1000);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

async function request(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const reply = await fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (!reply.ok) {
    const { error } = await reply.json().catch(() => ({ error: reply.statusText }));
    throw Object.assign(new Error(error), { status: reply.status });
  }
  return reply;
}
const json = async (path, options) => (await request(path, options)).json();
const blob = async (path) => (await request(path)).blob();

let noticeTimer;
function notify(text) {
  Object.assign(byId("notice"), { textContent: text, hidden: !text });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (byId("notice").hidden = true), 8000);
}

// For what a person asked for: a refusal is shown to them.
const action = (work) => async (event) => {
  event?.preventDefault();
  try {
    await work(event);
    await refresh();
  } catch (error) {
    notify(error.message);
  }
};

// Pictures are fetched, since an <img> cannot send the token.
function setPicture(image, content) {
  image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(content);
}

// `source` is a path or a file. A click searches for the stored moment `id`, or else for the picture itself.
function picture(source, label, id) {
  const image = make("img", { alt: "" });
  const content = typeof source === "string" ? blob(source).catch(() => null) : Promise.resolve(source);
  content.then((file) => file && setPicture(image, file));
  const onclick = action(async () => searchFor({ id, file: await content }));
  return make("button", { className: "picture", title: label, ariaLabel: `Search for ${label}`, onclick }, image);
}

// Redraws only what has changed, so that focus and scrolling stay.
function draw(id, data, nodes) {
  const target = byId(id), key = JSON.stringify(data);
  if (target.dataset.key === key) return;
  target.dataset.key = key;
  target.replaceChildren(...nodes());
}
