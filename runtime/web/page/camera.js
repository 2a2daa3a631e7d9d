// One camera's tile: its picture, what is drawn on it, its age, and the marking of regions.

import {$, bitrateText, durationText, fromTemplate, setText} from "./common.js";
import {Player} from "./player.js";

const STALE_S = 0.5, LOST_S = 2, DRAG_PX = 8, KEY_STEP = 0.025;
const LETTER_PX = 6.5, LINE_PX = 13;
const ARROWS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};
const clamp = (value, least = 0, most = 1) => Math.min(Math.max(value, least), most);

export class Camera {
  element = fromTemplate("camera");
  state;
  /** What the receiver said of the picture that is on the screen. */
  shown;
  #picture = $(".picture", this.element);
  #actions; #pressed; #regionsText; #ageTimer;
  #objectsS = 0;
  #widthPx = 640;
  /** A region that is being marked, in shares of the picture. */
  #draft = null;

  constructor(name, actions) {
    [this.name, this.#actions] = [name, actions];
    this.element.dataset.camera = $("b", this.element).textContent = name;
    this.#picture.ariaLabel = `Camera ${name}`;
    this.#picture.onblur = () => this.#setDraft(null);
    this.#picture.onkeydown = event => this.#key(event);
    this.#picture.onpointerdown = event => this.#press(event);
    this.#picture.onpointermove = event => this.#drag(event);
    this.#picture.onpointerup = () => this.#release();
    this.#picture.onpointercancel = () => this.#setDraft(this.#pressed = null);
    new ResizeObserver(([{contentRect}]) => this.#widthPx = contentRect.width).observe(this.#picture);
    this.restart();
  }

  /** For a new connection, whose pictures are numbered afresh. */
  restart() {
    this.player?.stop();
    const tell = message => this.#actions.tell({...message, camera: this.name});
    this.player = new Player($("canvas", this.element), about => this.#onShown(about), tell);
  }

  update(state) {
    this.state = state;
    const size = state.size ?? [16, 9], regions = state.settings.regions ?? [];
    this.element.style.setProperty("--aspect", size[0] / size[1]);
    const coded = this.shown?.factor > 1 ? ` at ${size.map(side => Math.round(side / this.shown.factor)).join("×")}` : "";
    const way = this.shown?.parts ? `H.264${coded}` : "finished";
    const facts = [`${+state.fps.toFixed(state.fps < 3 ? 1 : 0)} fps`, bitrateText(state.bitrate), size.join("×"), way];
    setText($(".facts", this.element), this.shown ? facts.join(" · ") : "");
    if (this.#regionsText !== (this.#regionsText = JSON.stringify([size, regions]))) {
      $(".regions", this.element).replaceChildren(...regions.map((box, index) => this.#region(box, index, regions)));
    }
    this.showAge();
  }

  showAge() {
    const ageS = this.shown ? Math.abs(this.#actions.nowS() - this.shown.captured_s) : Infinity;
    const isPaused = this.state?.settings.paused && ageS > STALE_S;
    const age = this.shown ? `${durationText(ageS)} old` : "No picture yet";
    this.tone = this.element.dataset.tone = isPaused ? "paused" : ageS > LOST_S ? "lost" : ageS > STALE_S ? "late" : "live";
    $(".warning", this.element).dataset.text = this.shown ? `${isPaused ? "Paused" : "Not live"}: ${age}` : age;
    // Without a way back, the two clocks cannot be compared.
    setText($(".age", this.element), this.shown?.is_timed === false ? `came ${durationText(ageS)} ago` : age);
  }

  showObjects({size, objects, captured_s}) {
    this.#objectsS = captured_s;
    const lines = objects.flatMap(({edges}) => edges.map(edge => shape("line", ["x1", "y1", "x2", "y2"], edge, size)));
    $(".objects", this.element).replaceChildren(...lines, ...captions(objects, size, this.#widthPx, true));
  }

  startMarking() {
    this.#picture.focus();
    this.#setDraft([0.35, 0.35, 0.65, 0.65]);
  }

  #onShown(about) {
    const wasLive = this.tone === "live";
    this.shown = about;
    this.element.dataset.way = about.parts ? "h264" : "finished";
    const named = captions(about.boxes.filter(({label}) => label !== "region"), about.size, this.#widthPx, false);
    $(".key-areas", this.element).replaceChildren(...about.boxes.map(({box}) => outline(box, about.size)), ...named);
    if (about.captured_s - this.#objectsS > LOST_S) $(".objects", this.element).replaceChildren();
    if (!wasLive) this.showAge();
    clearTimeout(this.#ageTimer);
    this.#ageTimer = setTimeout(() => this.showAge(), 1e3 * (about.captured_s + STALE_S - this.#actions.nowS()) + 2);
  }

  #region(box, index, regions) {
    const region = document.createElement("div"), remove = region.appendChild(document.createElement("button"));
    region.className = "region";
    place(region, box.slice(0, 4).map((edge, at) => clamp(edge / (this.state.size?.[at % 2] ?? Infinity))));
    Object.assign(remove, {textContent: "×", title: "Remove this region", ariaLabel: `Remove region ${index + 1}`});
    remove.onclick = () => {
      this.#actions.steer(this, {regions: regions.filter(other => other !== box)});
      this.#picture.focus();
    };
    return region;
  }

  #point(event) {
    const {left, top, width, height} = this.#picture.getBoundingClientRect();
    return [clamp((event.clientX - left) / width), clamp((event.clientY - top) / height)];
  }

  #press(event) {
    if (event.target !== this.#picture || event.button || !this.element.closest(".steerable")) return;
    this.#pressed = event;
    this.#picture.setPointerCapture(event.pointerId);
  }

  #drag(event) {
    const start = this.#pressed;
    if (!start || (!this.#draft && Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) < DRAG_PX)) return;
    const [[x0, y0], [x1, y1]] = [this.#point(start), this.#point(event)];
    this.#setDraft([Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)]);
  }

  #release() {
    if (this.#pressed) this.#confirm();
    this.#pressed = null;
  }

  #confirm() {
    const box = this.#draft?.map((share, at) => Math.round(share * this.state.size?.[at % 2]));
    this.#setDraft(null);
    this.#actions.choose(this);
    if (!box) this.#actions.favour(this);
    else if (box[0] < box[2] && box[1] < box[3]) this.#actions.steer(this, {regions: [...this.state.settings.regions ?? [], box]});
  }

  #key(event) {
    if (event.target !== this.#picture || !this.element.closest(".steerable")) return;
    if (event.key === "Enter" || event.key === " ") this.#confirm();
    else if (event.key === "Escape") this.#setDraft(this.#pressed = null);
    else if (this.#draft && ARROWS[event.key]) {
      const box = [...this.#draft];
      ARROWS[event.key].forEach((sign, axis) => {
        const side = box[axis + 2] - box[axis];
        if (!event.shiftKey) box[axis] = clamp(box[axis] + sign * KEY_STEP, 0, 1 - side);
        box[axis + 2] = clamp(box[axis] + side + event.shiftKey * sign * KEY_STEP, box[axis] + KEY_STEP);
      });
      this.#setDraft(box);
    } else return;
    event.preventDefault();
  }

  #setDraft(box) {
    this.#draft = box;
    $(".draft", this.element).hidden = !box;
    if (box) place($(".draft", this.element), box);
    this.#actions.marking(Boolean(box));
  }
}

function place(element, [x0, y0, x1, y1]) {
  const shares = {left: x0, top: y0, width: x1 - x0, height: y1 - y0};
  for (const name in shares) element.style[name] = `${100 * shares[name]}%`;
}

/** In percent, so that lines and letters stay sharp at any size. `values` are across and down in turn. */
function shape(tag, names, values, size) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  names.forEach((name, at) => element.setAttribute(name, `${100 * values[at] / size[at % 2]}%`));
  return element;
}

const outline = ([x0, y0, x1, y1], size) => shape("rect", ["x", "y", "width", "height"], [x0, y0, x1 - x0, y1 - y0], size);

/** Above each box, or below it. In a crowd the largest boxes get theirs, and none covers another. */
function captions(boxes, size, widthPx, isBelow) {
  const placed = [], line = LINE_PX * size[0] / widthPx;
  for (const {box, label} of boxes.toSorted((a, b) => (b.box[3] - b.box[1]) - (a.box[3] - a.box[1]))) {
    const width = label.length * LETTER_PX * size[0] / widthPx, x = clamp(box[0], 0, size[0] - width);
    const y = clamp(isBelow ? box[3] + line : box[1] - line / 3, line, size[1] - line / 3);
    const covers = other => Math.abs(other.y - y) < line && other.x < x + width && x < other.x + other.width;
    if (!placed.some(covers)) placed.push({x, y, width, label});
  }
  return placed.map(({x, y, label}) => Object.assign(shape("text", ["x", "y"], [x, y], size), {textContent: label}));
}
