const liveViews = new Map();
let liveCode = [], liveGeneration;

function liveView(name) {
  const view = { image: make("img", { alt: "" }), code: make("div", { className: "code" }), about: make("p", { className: "quiet" }) };
  const onclick = action(() => view.file && searchFor({ file: view.file }));
  const button = make("button", { className: "picture", ariaLabel: `Search for what ${name} shows now`, onclick }, view.image);
  const text = make("div", {}, make("p", {}, make("b", {}, name)), view.code, view.about);
  byId("live").append(make("div", { className: "stream" }, button, text));
  byId("stream").append(make("option", { value: name }, name));
  liveViews.set(name, view);
  return view;
}

async function showLive(streams) {
  const { codes } = await json("/v1/codes/latest");
  liveCode = codes.find((run) => run.stream === streams[0]?.name && run.generation === liveGeneration)?.code ?? [];
  markLiveCode();
  await Promise.all(streams.map(async ({ name, frames, condition }) => {
    const view = liveViews.get(name) ?? liveView(name), run = codes.find((run) => run.stream === name);
    view.about.textContent = `${condition}, ${number(frames)} frames` + (run ? `, generation ${run.generation}` : "");
    view.code.replaceChildren(...(run?.code ?? []).map((word) => make("b", { style: { background: colour(word) } }, word)));
    if (view.shown === run?.last_frame && condition !== "reading") return;
    view.shown = run?.last_frame;
    view.file = await blob(`/v1/picture?stream=${encodeURIComponent(name)}`)
      .catch(() => run && blob(`/v1/thumbnails/${run.id}`)).catch(() => null);
    if (view.file) setPicture(view.image, view.file);
  }));
}

function showStatus(status) {
  const totals = { frames: number(status.frames), dropped: number(status.dropped), scenes: status.scenes, rounds: status.rounds,
    generation: status.generation, "on disk": `${number(Math.round(status.bytes / 1e6))} MB` };
  draw("totals", totals, () => Object.entries(totals).map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value))));
  Object.assign(byId("health"), { textContent: status.problem ?? "healthy", className: `badge ${status.problem ? "bad" : "good"}` });
  liveGeneration = status.generation;
  const round = status.training;
  byId("round-stage").textContent = round ? `A round is running: ${round.stage}` : `${number(status.pool)} new pictures wait for a round.`;
  Object.assign(byId("round-progress"), { hidden: !round, value: round?.done ?? 0 });
  byId("train").disabled = Boolean(round);
}
