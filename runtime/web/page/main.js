// The page: its token, its connection, and the cameras or the list of streams.

import {Camera} from "./camera.js";
import {showCharts} from "./charts.js";
import {$, address, bitrateText, durationText, fromTemplate, lossText, request, setText, showStatus, stream, tokenInHex} from "./common.js";
import {Controls} from "./controls.js";
import {canDecode} from "./player.js";

const RETRY_MS = 1000, SILENCE_MS = 5000, CLOCK_SAMPLES = 5;
const cameras = new Map(), controls = new Controls(cameras), clock = [];
let socket = null, retryTimer, heardMs, figures = [];

// The wall clock, since a browser's steady one stops while the machine sleeps.
const localS = () => Date.now() / 1e3;
const nowS = () => localS() + (clock.toSorted((a, b) => a.tripS - b.tripS)[0]?.aheadS ?? 0);
const tell = message => socket?.readyState === WebSocket.OPEN && socket.send(JSON.stringify(message));
const tellWishes = () => tell({type: "watch", h264: $("#own").checked, view: +$("#right").checked});
const tellTime = () => tell({type: "clock", sent_s: localS()});

function show(part) {
  for (const each of ["#login", "#streams", "main"]) $(each).hidden = each !== part;
  $("#viewing").hidden = part !== "main";
}

function takeToken() {
  const url = new URL(location.href), given = new URLSearchParams(url.hash.slice(1)).get("token") ?? url.searchParams.get("token");
  if (given === null) return;
  sessionStorage.setItem("token", given);
  // Out of the address bar, it is in no screenshot or bookmark.
  url.hash = "";
  url.searchParams.delete("token");
  history.replaceState(null, "", url);
}

/** A WebSocket cannot tell why it was refused, so a plain request goes first. */
async function connect() {
  disconnect();
  const attempt = connect.latest = {};
  const state = await request("state", {signal: AbortSignal.timeout(SILENCE_MS)}).then(answer => answer.json()).catch(error => error);
  if (attempt !== connect.latest || document.hidden) return;
  if (state.status === 401) {
    show("#login");
    showStatus("", "");
    setText($("#refused"), sessionStorage.getItem("token") ? "That token is not the right one." : "");
    $("#token").value = "";
    return $("#token").focus();
  }
  if (state instanceof Error) return retry(state.status ? state.message : undefined);
  if (state.streams) {
    showStreams(state.streams);
    retryTimer = setTimeout(connect, RETRY_MS);
    return;
  }
  socket = new WebSocket(address("live").href.replace(/^http/, "ws"), ["semlink", `token.${tokenInHex()}`]);
  Object.assign(socket, {binaryType: "arraybuffer", onopen: tellTime, onmessage: take, onclose: event => retry(event.reason)});
  heardMs = Date.now();
}

function disconnect() {
  clearTimeout(retryTimer);
  if (socket) Object.assign(socket, {onmessage: null, onclose: null}).close();
  socket = null;
  cameras.forEach(camera => camera.restart());
}

function retry(reason) {
  disconnect();
  showStatus(reason || "Reconnecting to the receiver", "lost");
  $("#streams").replaceChildren();
  showCharts(figures = [...figures, ...Array(2).fill({bitrate: null, loss: null, delay_s: null})]);
  controls.disable();
  retryTimer = setTimeout(connect, RETRY_MS);
}

function take({data}) {
  heardMs = Date.now();
  if (typeof data !== "string") {
    const end = 4 + new DataView(data).getUint32(0, true);
    const about = JSON.parse(new TextDecoder().decode(data.slice(4, end)));
    return cameraOf(about.camera).player.play(about, new Uint8Array(data, end));
  }
  const message = JSON.parse(data);
  if (message.type === "state") showState(message);
  if (message.type === "objects") cameraOf(message.camera).showObjects(message);
  if (message.type === "clock") {
    // No picture is asked for until its age can be told.
    if (!socket.isTimed) clock.length = 0, tellWishes();
    socket.isTimed = true;
    clock.push({tripS: Math.abs(localS() - message.sent_s), aheadS: message.now_s - (message.sent_s + localS()) / 2});
    clock.splice(0, clock.length - CLOCK_SAMPLES);
  }
}

function cameraOf(name) {
  if (!cameras.has(name)) {
    cameras.set(name, new Camera(name, {tell, nowS, ...controls.actions}));
    const next = [...cameras.keys()].sort().find(other => other > name);
    $("#cameras").insertBefore(cameras.get(name).element, cameras.get(next)?.element ?? null);
    $("#waiting").hidden = true;
  }
  return cameras.get(name);
}

function showState(state) {
  show("main");
  setText($("#name"), state.name ?? "");
  document.title = state.name ? `${state.name} · semlink` : "semlink";
  setText($("#address"), state.address);
  for (const [name, camera] of cameras) {
    if (Object.hasOwn(state.cameras, name)) continue;
    camera.player.stop();
    camera.element.remove();
    cameras.delete(name);
  }
  const listed = Object.entries(state.cameras);
  for (const [name, camera] of listed) cameraOf(name).update(camera);
  $("#waiting").hidden = cameras.size > 0;
  $("#cameras").classList.toggle("several", cameras.size > 1);
  $("#stereo").hidden = !listed.some(([, camera]) => camera.views > 1);
  $("#finding").hidden = !state.finds_objects;
  showCharts(figures = state.history ?? [...figures.filter(each => each.time_s !== state.link.time_s), state.link]);
  controls.update(state);
  showAges();
}

function showAges() {
  cameras.forEach(camera => camera.showAge());
  if (!socket?.isTimed) return;
  const tones = [...cameras.values()].map(camera => camera.tone).filter(tone => tone !== "paused");
  const live = tones.filter(tone => tone === "live").length;
  if (!tones.length) showStatus(cameras.size ? "Paused" : "Waiting", "");
  else if (live === tones.length) showStatus("Live", "live");
  else if (live) showStatus(`${live} of ${tones.length} cameras live`, "late");
  else showStatus(...tones.includes("late") ? ["Late", "late"] : ["Not live", "lost"]);
}

function showStreams(streams) {
  show("#streams");
  const list = $("#streams"), live = streams.filter(each => each.state === "live").length;
  showStatus(`${live} of ${streams.length} streams live`, live ? "live" : "");
  // Items stay, so that the keyboard's focus does.
  while (list.children.length > streams.length) list.lastChild.remove();
  streams.forEach(({name, state, address, cameras, link}, index) => {
    const item = list.children[index] ?? list.appendChild(fromTemplate("stream")), names = Object.keys(cameras).filter(Boolean);
    const facts = [bitrateText(link.bitrate), link.loss !== null && `${lossText(link.loss)} loss`, link.delay_s !== null && durationText(link.delay_s)];
    $("a", item).href = `?${new URLSearchParams({stream: name})}`;
    $(".state", item).dataset.tone = {live: "live", idle: ""}[state] ?? "lost";
    setText($("h2", item), name);
    setText($(".state", item), state);
    setText($("p", item), link.bitrate ? facts.filter(Boolean).join(" · ") : "Nothing is coming.");
    setText($("small", item), [address, names.join(", ")].filter(Boolean).join(" · "));
  });
}

if (!canDecode) {
  $("#own").disabled = $("#finished").checked = true;
  $("#own").parentElement.title = "This needs WebCodecs with H.264, and the page on localhost or HTTPS.";
}
$("#viewing").onchange = event => event.target.matches("[name=way], #right") && tellWishes();
$("#login").onsubmit = event => {
  event.preventDefault();
  sessionStorage.setItem("token", $("#token").value.trim());
  connect();
};
window.onhashchange = () => (takeToken(), connect());
// A hidden tab costs the receiver nothing.
document.onvisibilitychange = () => document.hidden ? disconnect() : (showAges(), connect());
setInterval(showAges, 250);
setInterval(() => socket && Date.now() - heardMs > SILENCE_MS ? retry() : tellTime(), 1000);
setText($("#name"), stream ?? "");
takeToken();
connect();
