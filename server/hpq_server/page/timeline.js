const TROUBLE = /rejected|failed|damaged|delayed/;

function band(parts, first, end, node) {
  const cells = parts.map((part, place) => {
    const length = (parts[place + 1]?.frame ?? end) - Math.max(part.frame, first), cell = node(part, length / (end - first));
    cell.style.flexGrow = length;
    return length > 0 && cell;
  });
  return make("div", { className: "band" }, ...cells);
}

function showTimelines(timelines) {
  const labelled = (word, value, share) => (share > 0.14 ? `${word} ${value}` : share > 0.025 ? value : "");
  draw("timelines", timelines, () => timelines.flatMap(({ stream, frames, scenes, generations }) => [
    make("h3", {}, stream),
    band(scenes, scenes[0].frame, frames, ({ scene, frame }, share) => make("button", {
      title: `scene ${scene}, from frame ${number(frame)}`, style: { background: colour(scene) },
      onpointerdown: action(() => searchWithin(scene)), onclick: (event) => event.detail || action(() => searchWithin(scene))(),
    }, labelled("scene", scene, share))),
    band(generations, scenes[0].frame, frames, ({ generation }, share) =>
      make("span", { title: `generation ${generation}` }, labelled("generation", generation, share))),
    make("div", { className: "axis quiet" }, make("span", {}, `frame ${number(scenes[0].frame)}`), make("span", {}, number(frames))),
  ]));
}

function showEvents(events) {
  const line = (event) => make("li", {}, make("time", {}, when(event.time)),
    make("span", { className: TROUBLE.test(event.type) ? "bad" : "" }, event.text));
  draw("events", events, () => (events.length ? events.map(line).reverse() : [make("li", { className: "quiet" }, "No shift or round yet.")]));
}

function showRounds(generations, events) {
  const refusals = events.filter((event) => /round_(rejected|failed)/.test(event.type));
  const choose = (text, path, method) => make("button", { onclick: action(() => request(path, { method })) }, text);
  const live = generations.find((row) => row.live)?.generation;
  const line = (row) => row.type ? make("li", {}, make("span", { className: "bad" }, row.text)) : make("li", {},
    make("span", {}, make("b", {}, `Generation ${row.generation} `), make("small", {}, `${row.precision ?? ""}, ${when(row.time)}`),
      make("br"), row.origin === "round" ? `Accepted: ${row.reason}` : row.reason),
    row.live && make("span", { className: "badge good" }, row.pinned ? "pinned" : "live"),
    row.pinned && choose("Use latest", "/v1/pin", "DELETE"),
    row.kept !== "whole" ? make("span", { className: "badge" }, row.kept)
      : !row.live && choose(row.generation < live ? "Roll back" : "Use", `/v1/pin/${row.generation}`, "PUT"));
  const rows = [...generations, ...refusals].sort((one, other) => other.time - one.time).slice(0, 40);
  draw("generations", rows, () => rows.map(line));
}
