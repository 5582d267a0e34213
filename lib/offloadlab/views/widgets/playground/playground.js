// A playground's controls and its result. The result's HTML comes from the kernel, where all text is escaped.

function field(control, model, life) {
  const { name, kind, choices } = control;
  const input = make(kind === "menu" ? "select" : "input", { name, ariaLabel: control.label });
  const reading = make("output");
  if (kind === "menu") input.append(...choices.map((choice) => new Option(choice)));
  if (kind === "slider") Object.assign(input, { type: "range", min: 0, max: choices.length - 1 });
  input.oninput = () => {
    if (life.aborted) return follow();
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
  const parts = kind === "slider" ? [input, reading] : [input];
  return make("label", { className: kind }, make("span", {}, control.label), ...parts);
}

export default defineWidget("playground", (model, root, life) => {
  root.innerHTML = `<div class="controls"></div>
    <div class="outcome"><div class="dims"></div><div class="working" role="status">Out of date, updating…</div></div>`;
  root.querySelector(".controls").append(...model.get("_controls").map((control) => field(control, model, life)));

  let asked = null;
  const check = () => {
    const { settings, last, serial } = model.get("_view");
    const current = Object.entries(model.get("_settings")).every(([name, value]) => settings[name] === value);
    root.classList.toggle("stale", !current);
    root.ariaBusy = String(!current || !last);
    root.querySelector(".working").hidden = current;
    if (current && !last && asked !== serial && !life.aborted) {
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
});
