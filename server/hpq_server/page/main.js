let streams = [], learned = "";

async function refresh() {
  const paths = ["status", "timelines", "events?last=200", "generations", "watches"];
  const [status, { timelines }, { events }, { generations }, { watches }] = await Promise.all(paths.map((path) => json(`/v1/${path}`)));
  [byId("login").hidden, document.querySelector("main").hidden] = [true, false];
  streams = status.streams.sort((one, other) => (one.condition === "closed") - (other.condition === "closed"));
  showStatus(status);
  showTimelines(timelines);
  showEvents(events);
  showRounds(generations, events);
  showWatches(watches);
  await showRecent();
  // These take the daemon some work, so they are asked for only when what they show has changed.
  const now = JSON.stringify([status.generation, status.replay, status.rounds, status.replay.easy || Math.ceil(Math.log2(status.pool + 1))]);
  if (now !== learned) {
    learned = now;
    showReplay(await json("/v1/replay?limit=12"), status.replay);
    await showCodebooks(status.generation);
  }
}

async function repeat(work, milliseconds) {
  for (;;) {
    try {
      if (!document.hidden && byId("login").hidden) await work();
    } catch (error) {
      if (error.status === 401) [byId("login").hidden, document.querySelector("main").hidden] = [false, true];
      const text = error.status === 401 ? "locked" : error.status ? error.message : "the daemon does not answer";
      Object.assign(byId("health"), { textContent: text, className: "badge bad" });
    }
    await new Promise((wake) => setTimeout(wake, milliseconds));
  }
}

byId("login").onsubmit = action(() => sessionStorage.setItem("token", byId("token").value.trim()));
byId("train").onclick = action(() => request("/v1/rounds", { method: "POST" }));
repeat(refresh, 1000);
repeat(() => streams.length && showLive(streams), 250);
