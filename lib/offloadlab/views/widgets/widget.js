// What every widget needs in order to live in a notebook: its own keys, and coping with reloads and restarts.

const KERNEL_GONE = "⚠ The kernel has restarted or stopped, so this is out of date. Run the cell again.";
const LAST_STATUSES = ["restarting", "autorestarting", "terminating", "dead"];
const EDITING_KEYS = /^([acvxyz]|Arrow\w+|Home|End|Backspace|Delete)$/i;
// Longer than the 100 ms for which JupyterLab sleeps between its looks for a widget's model.
const AFTER_LAST_LOOK = 300;

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// JupyterLab takes letters for commands, leaves the cell on an arrow key, and cancels Enter. So it gets only
// Escape, Shift+Enter and chords such as Ctrl+S, less those that a control has a use for.
function isForNotebook(event) {
  if (event.defaultPrevented) return false;
  if (event.ctrlKey || event.metaKey) return !(event.target.matches(":read-write") && EDITING_KEYS.test(event.key));
  return event.key === "Escape" || (event.key === "Enter" && event.shiftKey);
}

// Gives a signal that aborts once the kernel that made the model is gone. Only JupyterLab tells of a crash.
function watchKernel(model) {
  const life = new AbortController();
  const kernel = model.widget_manager?.kernel;
  model.on("comm_live_update", () => life.abort());
  kernel?.statusChanged?.connect((_, status) => LAST_STATUSES.includes(status) && life.abort());
  kernel?.disposed?.connect(() => life.abort());
  return life.signal;
}

// After a reload JupyterLab looks for each widget's model for two seconds, but not after its last sleep. If
// the model arrives during that sleep, which lasts long on a busy machine, the output says "model not found"
// for good. These are the outputs of this model that it has given up on.
function abandonedOutputs(model) {
  const twins = document.querySelectorAll(`[data-static-view="${model.get("_id")}"]`);
  return [...twins]
    .map((twin) => twin.closest(".jp-OutputArea-child")?.previousElementSibling)
    .map((output) => output?.querySelector(".jp-OutputArea-output.jupyter-widgets"))
    .filter((output) => output && !output.childElementCount);
}

// `fill(model, root, life)` builds the view in `root`, and may return a function that cleans up.
function defineWidget(className, fill) {
  return () => {
    let life;
    const render = ({ model, el }) => {
      const root = make("div", { className: `ol live ${className} mathjax_ignore` });
      root.addEventListener("keydown", (event) => isForNotebook(event) || event.stopPropagation());
      const hideTwin = make("style", {}, `[data-static-view="${model.get("_id")}"] { display: none; }`);
      el.replaceChildren(hideTwin, root);
      // A view can also be made from the state saved in a notebook, with no kernel behind it.
      const ownLife = el.matches(".jupyter-widgets-disconnected") ? AbortSignal.abort() : life;
      const cleanUp = fill(model, root, ownLife);
      const showGone = () => {
        root.classList.add("gone");
        root.prepend(make("div", { className: "banner warning", role: "alert" }, KERNEL_GONE));
      };
      if (ownLife.aborted) showGone();
      else ownLife.addEventListener("abort", showGone);
      return cleanUp;
    };
    const initialize = ({ model }) => {
      life = watchKernel(model);
      setTimeout(() => abandonedOutputs(model).forEach((el) => render({ model, el })), AFTER_LAST_LOOK);
    };
    return { initialize, render };
  };
}
