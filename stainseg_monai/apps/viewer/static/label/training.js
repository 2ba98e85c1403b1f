// Start a round of training, follow it, read its verdict, and go back to an earlier round.

import { byId, element } from "../shared/dom.js";
import { dismiss, notify, reporting } from "../shared/notices.js";
import * as client from "./client.js";

const POLL_MILLISECONDS = 2000;

export function addTraining(model, info) {
  if (!info.trainers[model]) {
    byId("train").disabled = true;
    byId("training-state").textContent = "This model also learns a stain, so it is not trained here.";
    return;
  }
  let timer;
  let wasTraining = false;
  const refresh = reporting(async () => show((await client.info()).train_stats[model]));
  const act = (action) =>
    reporting(async () => {
      dismiss("outcome");
      await action();
      await refresh();
    });

  function show({ served, rounds, activity, progress }) {
    const isTraining = activity === "training";
    byId("train").disabled = isTraining;
    byId("stop").hidden = byId("progress").hidden = !isTraining;
    if (progress) Object.assign(byId("progress"), { max: progress.steps, value: progress.step });
    else byId("progress").removeAttribute("value");
    byId("training-state").textContent = describe(activity, progress);
    if (wasTraining && !isTraining) notify("Training has ended. Its verdict is in the panel.", "training", "done");
    wasTraining = isTraining;

    const original = { round: 0, accepted: true, verdict: "The model as it came." };
    const item = ({ round, accepted, verdict }) => {
      const onclick = act(() => client.restore(model, round));
      const use = element("button", { className: "link", disabled: isTraining, onclick }, `Use round ${round}`);
      const state = round === served ? element("span", {}, "In use") : accepted ? use : element("span", {}, "Rejected");
      const heading = element("div", { className: "row" }, element("b", {}, `Round ${round}`), state);
      return element("li", {}, heading, element("p", { className: "hint" }, verdict));
    };
    byId("rounds").replaceChildren(...[original, ...rounds].toReversed().map(item));
    clearTimeout(timer);
    if (isTraining) timer = setTimeout(refresh, POLL_MILLISECONDS);
  }

  byId("train").onclick = act(() => ((byId("train").disabled = true), client.train(model).catch(enableAgain)));
  byId("stop").onclick = act(() => ((wasTraining = false), client.stopTraining()));
  show(info.train_stats[model]);
}

function enableAgain(error) {
  byId("train").disabled = false;
  throw error;
}

function describe(activity, progress) {
  if (activity === "failed") return "The last round did not finish, and changed nothing. See the server's terminal.";
  if (activity !== "training") return "";
  if (!progress) return "Training is starting…";
  const { step, steps } = progress;
  return step < steps ? `Training: step ${step} of ${steps}. You can go on correcting.` : "Judging the new model…";
}
