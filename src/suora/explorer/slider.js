// A slider with a field beside it. The slider moves in steps; a typed value stays as it is typed.
function render({ model, el }) {
  el.innerHTML = '<div class="slider"><span></span><input type="text" size="9"><input type="range"></div>';
  const [name, field, track] = el.firstChild.children;
  const [first, last, digit, exponent] = model.get("dial");
  // Going by way of text gives 0.9 itself, where 90 * 0.01 may be its neighbour.
  const valueAt = (position) => Number(`${BigInt(position) * BigInt(digit)}e${exponent}`);
  name.textContent = track.ariaLabel = model.get("label");
  field.ariaLabel = `Value of ${model.get("label")}`;
  Object.assign(track, { min: 0, max: last - first, step: 1 });
  Object.assign(track, { ariaValueMin: valueAt(first), ariaValueMax: valueAt(last) });

  function show(value) {
    track.value = Math.round(value / valueAt(1)) - first;
    field.value = track.ariaValueNow = track.ariaValueText = value;
  }
  function choose(value) {
    show(value);
    model.set("number", value);
    model.save_changes();
  }
  track.addEventListener("input", () => choose(valueAt(first + track.valueAsNumber)));
  track.addEventListener("keydown", (event) => {
    const direction = { PageUp: 1, PageDown: -1 }[event.key];
    if (direction) {
      event.preventDefault();
      track.valueAsNumber += direction * Math.max(10, 10 ** Math.floor(Math.log10((last - first) / 10)));
      choose(valueAt(first + track.valueAsNumber));
    }
  });
  field.addEventListener("change", () => {
    const typed = field.value.trim() ? Number(field.value.replace(",", ".").replace("−", "-")) : NaN;
    if (!Number.isFinite(typed)) return show(model.get("number"));
    if (model.get("is_free")) return choose(typed);
    choose(valueAt(Math.min(Math.max(Math.round(typed / valueAt(1)), first), last)));
  });
  show(model.get("number"));
}

export default { render };
