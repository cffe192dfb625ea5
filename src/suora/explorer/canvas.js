// A grid on which points are drawn with a mouse, a finger or the keyboard. None can lie outside it.
const [WIDTH, HEIGHT, SQUARE, KEY_STEP, SPACING] = [1000, 400, 100, 20, 8];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

function render({ model, el }) {
  el.innerHTML = `<div class="canvas">
    <div><label>Scatter <input type="range" min="0" max="120" value="30"></label>
    <button type="button">Undo</button> <button type="button">Reset</button></div>
    <svg viewBox="0 0 ${WIDTH} ${HEIGHT}" preserveAspectRatio="none" tabindex="0" role="img"
      aria-label="Scatter plot drawing area"><path></path><g></g><circle class="cursor" r="0.01"></circle></svg></div>`;
  const [svg, scatter] = [el.querySelector("svg"), el.querySelector("input")];
  const [[grid, layer, cursor], [undo, reset]] = [svg.children, el.querySelectorAll("button")];
  const lines = (size, line) => Array.from({ length: size / SQUARE + 1 }, (_, at) => line(at * SQUARE)).join("");
  grid.setAttribute("d", lines(WIDTH, (x) => `M${x} 0V${HEIGHT}`) + lines(HEIGHT, (y) => `M0 ${y}H${WIDTH}`));
  let [marks, stroke, last, place] = [[...model.get("marks")], 0, null, [WIDTH / 2, HEIGHT / 2]];

  const isInside = ([x, y]) => x >= 0 && x <= WIDTH && y >= 0 && y <= HEIGHT;
  const clamped = ([x, y]) => [Math.min(Math.max(x, 0), WIDTH), Math.min(Math.max(y, 0), HEIGHT)];
  function draw() {
    layer.innerHTML = marks.map(({ x, y }) => `<circle class="drawn" cx="${+x}" cy="${HEIGHT - y}" r="0.01"/>`).join("");
    cursor.setAttribute("transform", `translate(${place[0]} ${HEIGHT - place[1]})`);
  }
  function add(point, spread) {
    const [x, y] = clamped(point.map((value) => Math.round(value + (Math.random() - 0.5) * spread)));
    marks.push({ x, y, stroke });
    draw();
  }
  function send(kept = marks) {
    [marks, last] = [kept, null];
    stroke = (marks.at(-1)?.stroke ?? -1) + 1;
    draw();
    model.set("marks", [...marks]);
    model.save_changes();
  }
  function follow(event) {
    const box = svg.getBoundingClientRect();
    const point = [((event.clientX - box.left) / box.width) * WIDTH, ((box.bottom - event.clientY) / box.height) * HEIGHT];
    if (isInside(point) && !(Math.hypot(point[0] - last[0], point[1] - last[1]) < SPACING)) {
      add((last = point), scatter.valueAsNumber);
    }
  }
  svg.addEventListener("pointerdown", (event) => {
    svg.setPointerCapture(event.pointerId);
    last = [];
    follow(event);
  });
  svg.addEventListener("pointermove", (event) => last && follow(event));
  svg.addEventListener("lostpointercapture", () => send());
  svg.addEventListener("keydown", (event) => {
    if (event.key in ARROWS) {
      place = clamped(place.map((value, axis) => value + KEY_STEP * ARROWS[event.key][axis]));
      draw();
    } else if (event.key === "Enter" || event.key === " ") {
      add(place, 0);
      send();
    } else return;
    event.preventDefault();
  });
  undo.addEventListener("click", () => send(marks.filter((mark) => mark.stroke !== stroke - 1)));
  reset.addEventListener("click", () => send([]));
  stroke = (marks.at(-1)?.stroke ?? -1) + 1;
  draw();
}

export default { render };
