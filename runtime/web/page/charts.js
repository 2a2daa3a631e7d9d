// The link's figures over the last minute.

import {$, bitrateText, durationText, fromTemplate, lossText, setText} from "./common.js";

const SAMPLES = 120;
const CHARTS = [
  {title: "Received", key: "bitrate", text: bitrateText, least: 1e4},
  {title: "Loss", key: "loss", text: lossText, least: 0.05},
  {title: "Delay", key: "delay_s", text: durationText, least: 0.1},
].map(chart => ({...chart, element: $("#charts").appendChild(fromTemplate("chart"))}));

export function showCharts(history) {
  history.splice(0, history.length - SAMPLES);
  for (const {title, key, text, least, element} of CHARTS) {
    const values = history.map(sample => sample[key]), peak = Math.max(0, ...values), runs = [[]];
    values.forEach((value, at) => value === null ? runs.push([])
      : runs.at(-1).push([SAMPLES - values.length + at, 100 - 90 * value / Math.max(peak, least)]));
    const drawn = runs.filter(run => run.length);
    $(".line", element).setAttribute("d", drawn.map(run => `M${run[0]}L${run.join(" ")}`).join(""));
    $(".area", element).setAttribute("d", drawn.map(run => `M${run[0][0]},100L${run.join(" ")}V100Z`).join(""));
    setText($("h2", element), title);
    setText($("small", element), peak ? `peak ${text(peak)}` : "");
    setText($("output", element), typeof values.at(-1) === "number" ? text(values.at(-1)) : "–");
  }
}
