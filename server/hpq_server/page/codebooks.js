const MOST_DRAWN = 12; // codewords in a disk: the most used
const dot = (one, other) => one.reduce((sum, value, axis) => sum + value * other[axis], 0);

// The two directions along which the points spread most, by power iteration.
function plane(points) {
  const axes = [];
  for (const start of points.slice(0, 2)) {
    let axis = start;
    for (let step = 0; step < 40; step++) {
      const weights = points.map((point) => dot(point, axis));
      axis = axis.map((_, place) => dot(weights, points.map((point) => point[place])));
      for (const earlier of axes) {
        const shared = dot(axis, earlier);
        axis = axis.map((value, place) => value - shared * earlier[place]);
      }
      const length = Math.hypot(...axis) || 1;
      axis = axis.map((value) => value / length);
    }
    axes.push(axis);
  }
  return axes;
}

// A codeword keeps its true radius on the disk. Its angle is a projection of its many dimensions.
function onDisk(words, curvature) {
  const root = Math.sqrt(curvature), longest = Math.max(...words.map((word) => Math.hypot(...word)));
  const points = words.map((word) => (curvature > 0
    ? word.slice(1).map((value) => (root * value) / (1 + root * word[0])) : word.map((value) => (0.5 * value) / longest)));
  const [across, down] = plane(points);
  return points.map((point) => ({ radius: Math.hypot(...point), angle: Math.atan2(dot(point, down), dot(point, across)) }));
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function disk(words, curvature, exemplars, book) {
  const drawn = onDisk(words, curvature).map((place, word) => ({ ...place, ...exemplars[word], word }))
    .sort((one, other) => other.share - one.share).slice(0, MOST_DRAWN).sort((one, other) => one.angle - other.angle);
  // The pictures stand evenly round the rim, in the order of their points and turned to lie near them.
  const step = (2 * Math.PI) / drawn.length, turn = drawn.reduce((sum, { angle }, place) => sum + angle - place * step, 0) / drawn.length;
  const rings = [0.5, 1, 1.5, 2, 3].map((distance) => svg("circle", { r: Math.tanh(distance / 2) }));
  const chart = svg("svg", { viewBox: "-1.22 -1.22 2.44 2.44" }, svg("circle", { r: 1, "stroke-width": 0.02 }), ...rings);
  const pictures = drawn.map(({ radius, angle, share, samples, word }, place) => {
    const [x, y, rim] = [radius * Math.cos(angle), radius * Math.sin(angle), turn + place * step], stroke = colour(word);
    chart.append(svg("line", { x1: x, y1: y, x2: Math.cos(rim), y2: Math.sin(rim), stroke }),
      svg("circle", { cx: x, cy: y, r: 0.02 + 0.09 * Math.sqrt(share), fill: stroke, stroke: "none" }));
    const label = `codeword ${word}, nearest to ${Math.round(100 * share)}% of the samples`;
    const shown = samples.length ? picture(`/v1/samples/${samples[0]}`, label) : make("span", { className: "picture", title: label });
    shown.style.borderColor = stroke;
    const style = { left: `${50 + 40 * Math.cos(rim)}%`, top: `${50 + 40 * Math.sin(rim)}%` };
    return make("div", { className: "word", id: `word-${book}-${word}`, style }, shown, make("b", { style: { background: stroke } }, word));
  });
  const caption = `codebook ${book}` + (curvature > 0 ? `, curvature \u2212${curvature.toFixed(2)}` : "");
  return make("figure", {}, make("div", { className: "disk" }, chart, ...pictures), make("figcaption", {}, caption));
}

async function showCodebooks(generation) {
  const [{ codewords, curvatures }, { exemplars }] = await Promise.all(
    ["codebooks", "exemplars"].map((part) => json(`/v1/generations/${generation}/${part}`)));
  byId("codebooks-note").textContent = `generation ${generation}${curvatures[0] > 0 ? " on the Poincar\u00e9 disk" : ""}: `
    + "each codeword with its most typical sample; the live code is ringed";
  draw("codebooks", [generation, exemplars], () => codewords.map((words, book) => disk(words, curvatures[book], exemplars[book], book)));
  markLiveCode();
}

function markLiveCode() {
  for (const node of document.querySelectorAll(".word.now")) node.classList.remove("now");
  liveCode.forEach((word, book) => byId(`word-${book}-${word}`)?.classList.add("now"));
}
