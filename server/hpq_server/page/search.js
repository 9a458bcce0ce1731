const HITS = 23;
let query = null, searches = 0, recentShown = 0;

function momentFigure(moment) {
  const caption = [moment.stream, make("br"), when(moment.time)];
  if (moment.match) caption.push(make("br"), make("b", { className: "good" }, `match, ${moment.similarity.toFixed(2)}`));
  const label = `${moment.source ?? moment.stream}, frame ${number(moment.frame)}`;
  return make("figure", {}, picture(`/v1/thumbnails/${moment.id}`, label, moment.id), make("figcaption", {}, ...caption));
}

function resultsTitle(hits) {
  if (!hits.length) return "No stored moment passes these filters";
  return hits[0].match ? "The nearest moments" : "Nothing matches; these are the nearest moments";
}

async function searchFor(next) {
  query = next;
  const parameters = new URLSearchParams({ k: HITS }), own = ++searches;
  for (const name of ["stream", "scene", "since", "until"]) {
    const { value, type } = byId(name);
    if (value) parameters.set(name, type === "datetime-local" ? new Date(value) / 1000 : value);
  }
  if (next.id) parameters.set("id", next.id);
  byId("clear").hidden = false;
  const { hits } = await json(`/v1/search?${parameters}`, next.id ? {} : { method: "POST", body: next.file });
  if (own !== searches) return;
  byId("results-title").textContent = resultsTitle(hits);
  byId("watch-form").hidden = !next.file;
  const asked = make("figure", { className: "query" }, picture(next.file, "the query", next.id), make("figcaption", {}, "the query"));
  draw("results", own, () => [asked, ...hits.map(momentFigure)]);
  byId("search-card").scrollIntoView({ behavior: "smooth", block: "nearest" });
}

async function searchWithin(scene) {
  byId("scene").value = scene;
  const file = [...liveViews.values()].find((view) => view.file)?.file;
  if (query || file) await searchFor(query ?? { file });
}

async function showRecent() {
  // Seldom, and not under the pointer, or a picture would move just as it is clicked.
  if (query || Date.now() - recentShown < 4000 || (recentShown && byId("results").matches(":hover, :focus-within"))) return;
  const { moments } = await json("/v1/moments?limit=12");
  if (query) return;
  recentShown = moments.length ? Date.now() : 0;
  byId("results-title").textContent = moments.length ? "The newest moments" : "Nothing is stored yet";
  draw("results", moments.map((moment) => moment.id), () => moments.map(momentFigure));
}

const watchPath = (name) => `/v1/watches/${encodeURIComponent(name)}`;

function showWatches(watches) {
  draw("watches", watches, () => watches.map(({ name, matching }) => make("li", {},
    make("span", {}, "Watching for ", make("b", {}, name)),
    make("span", { className: `badge ${matching.length ? "good" : ""}` }, matching.length ? `seen on ${matching.join(", ")}` : "not seen"),
    make("button", { onclick: action(() => request(watchPath(name), { method: "DELETE" })) }, "Remove"))));
}

function showReplay(replay, counts) {
  draw("replay", replay, () => replay.easy.length ? Object.entries(replay).flatMap(([stratum, samples]) => [
    make("h3", {}, `${stratum}, ${number(counts[stratum])}`),
    make("div", { className: "stratum" }, ...samples.map(({ id, scene }) => picture(`/v1/samples/${id}`, `a sample of scene ${scene}`))),
  ]) : [make("p", { className: "quiet" }, "The first accepted round fills it.")]);
}

byId("file").onchange = action(async ({ target }) => {
  const [file] = target.files;
  target.value = "";
  if (file) await searchFor({ file });
});
for (const name of ["stream", "scene", "since", "until"]) byId(name).onchange = action(() => query && searchFor(query));
byId("clear").onclick = action(() => {
  [query, recentShown, byId("clear").hidden, byId("watch-form").hidden] = [null, 0, true, true];
  searches++;
  for (const name of ["stream", "scene", "since", "until"]) byId(name).value = "";
});
byId("watch-form").onsubmit = action(async () => {
  await request(watchPath(byId("watch-name").value.trim()), { method: "PUT", body: query.file });
  byId("watch-name").value = "";
});
document.ondragover = (event) => (event.preventDefault(), document.body.classList.add("dragging"));
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = action(({ dataTransfer }) => {
  document.body.classList.remove("dragging");
  return dataTransfer.files[0] && searchFor({ file: dataTransfer.files[0] });
});
