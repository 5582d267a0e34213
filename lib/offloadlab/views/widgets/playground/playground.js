// A playground's controls and its result. The result's HTML comes from the kernel, where all text is escaped.

function field(control, model) {
  const { name, kind, choices } = control;
  const input = document.createElement(kind === "menu" ? "select" : "input");
  const reading = document.createElement("output");
  input.name = name;
  input.ariaLabel = control.label;
  if (kind === "menu") input.append(...choices.map((choice) => new Option(choice)));
  if (kind === "slider") Object.assign(input, { type: "range", min: 0, max: choices.length - 1 });
  input.oninput = () => {
    const value = kind === "text" ? input.value : choices[kind === "menu" ? input.selectedIndex : input.value];
    model.set("_settings", { ...model.get("_settings"), [name]: value });
    model.save_changes();
  };
  const follow = () => {
    const value = model.get("_settings")[name];
    if (kind === "slider") {
      input.value = choices.indexOf(value);
      reading.value = input.ariaValueText = value;
    } else if (input.value !== String(value)) input.value = value;
  };
  follow();
  model.on("change:_settings", follow);
  const label = Object.assign(document.createElement("label"), { className: kind });
  label.append(Object.assign(document.createElement("span"), { textContent: control.label }), input);
  if (kind === "slider") label.append(reading);
  return label;
}

export default {
  render({ model, el }) {
    const root = Object.assign(document.createElement("div"), { className: "ol live playground mathjax_ignore" });
    root.dataset.lmSuppressShortcuts = "true";
    root.innerHTML = `<div class="controls"></div>
      <div class="outcome"><div class="dims"></div><div class="working" role="status">Out of date, updating…</div></div>`;
    root.querySelector(".controls").append(...model.get("_controls").map((control) => field(control, model)));
    el.append(root);

    let asked = null;
    const check = () => {
      const { settings, last, serial } = model.get("_view");
      const current = Object.entries(model.get("_settings")).every(([name, value]) => settings[name] === value);
      root.classList.toggle("stale", !current);
      root.ariaBusy = String(!current || !last);
      root.querySelector(".working").hidden = current;
      if (current && !last && asked !== serial) {
        asked = serial;
        model.send({});
      }
    };
    const show = () => {
      root.querySelector(".dims").innerHTML = model.get("_view").html;
      check();
    };
    model.on("change:_settings", check);
    model.on("change:_view", show);
    show();
  },
};
