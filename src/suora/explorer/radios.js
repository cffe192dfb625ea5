// The browser's own radio buttons, among which the arrow keys move.
function render({ model, el }) {
  const group = Object.assign(document.createElement("form"), { className: "radios", role: "radiogroup" });
  group.ariaLabel = model.get("label");
  for (const option of model.get("options")) {
    const label = document.createElement("label");
    const button = Object.assign(document.createElement("input"), { type: "radio", name: "choice" });
    button.checked = option === model.get("choice");
    button.addEventListener("change", () => {
      model.set("choice", option);
      model.save_changes();
    });
    label.append(button, option);
    group.append(label);
  }
  el.replaceChildren(group);
}

export default { render };
