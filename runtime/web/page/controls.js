// Steering: the bitrate, and the chosen camera's importance, regions, classes and stills.

import {$, bitrateText, request, setText, showError} from "./common.js";

const IMPORTANT_WEIGHT = 4;
const BITRATES = [0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1, 1.25, 1.5, 2, 3, 4, 6, 8, 12, 16, 25, 50].map(each => 1e6 * each);
const BITRATE_SETTLING_MS = 300;

export class Controls {
  #cameras; #chosen; #state; #namesText; #classesText; #bitrateTimer;
  #bitrates = [];
  #isMarking = false;
  /** Changes that are on their way. The controls are left as the user set them until none is. */
  #sending = 0;
  actions = {
    choose: camera => (this.#chosen = camera.name, this.#show()),
    marking: isMarking => (this.#isMarking = isMarking, this.#showHint()),
    steer: (camera, settings) => this.#change({cameras: {[camera.name]: settings}}),
    favour: camera => this.#favour(camera),
  };

  constructor(cameras) {
    this.#cameras = cameras;
    $("#bitrate").oninput = () => this.#slide();
    $("#chosen").onchange = () => this.actions.choose({name: $("#chosen").value});
    $("#mark").onclick = () => this.#camera.startMarking();
    $("#pause").onclick = () => this.actions.steer(this.#camera, {paused: !this.#camera.state.settings.paused});
    $("#still").onclick = () => this.#takeStill(this.#camera.name);
    $("dialog img").onclick = ({target}) => target.classList.toggle("whole");
    $("#classes").onchange = () => this.#chooseClasses();
  }

  update(state) {
    this.#state = state;
    this.#show();
  }

  disable() {
    if (this.#state) this.update({...this.#state, steering: {...this.#state.steering, connected: false}, isCutOff: true});
  }

  get #camera() {
    const known = [...this.#cameras.values()].filter(camera => camera.state);
    return known.find(camera => camera.name === this.#chosen) ?? this.#important ?? known[0];
  }

  /** The one whose weight is above every other's. */
  get #important() {
    const weight = camera => camera.state?.settings.weight ?? 1;
    const [first, second] = [...this.#cameras.values()].sort((a, b) => weight(b) - weight(a));
    return second && weight(first) > weight(second) ? first : undefined;
  }

  get #canSteer() {
    return Boolean(this.#state?.steering.connected && this.#state.steering.steerable);
  }

  #show() {
    if (!this.#state) return;
    const {connected, pending, bitrate, bitrate_limit: limit, least_bitrate: least} = this.#state.steering, camera = this.#camera;
    $("#steering").disabled = !this.#canSteer;
    $("#cameras").classList.toggle("steerable", this.#canSteer);
    $("#unsteered").hidden = this.#canSteer || this.#state.isCutOff || !camera;
    setText($("#unsteered"), connected ? "This transmitter refuses steering." : "Steering needs a transmitter that answers.");
    for (const each of this.#cameras.values()) {
      each.element.classList.toggle("chosen", each === camera);
      each.element.classList.toggle("important", each === this.#important);
    }
    this.#showHint();
    $("#controls").hidden = !camera?.state.settings.known_classes;
    const names = [...this.#cameras.keys()].sort(), menu = $("#chosen");
    if (this.#namesText !== (this.#namesText = names.join())) menu.replaceChildren(...names.map(name => new Option(name)));
    if (menu.value !== camera?.name) menu.value = camera?.name;
    menu.hidden = names.length < 2;
    setText($("#confirmed"), pending || this.#sending ? "Not confirmed yet" : "");
    setText($("#pause"), camera?.state.settings.paused ? "Resume" : "Pause");
    if (this.#sending || this.#bitrateTimer) return;
    const steps = [...BITRATES.filter(each => least <= each && each < limit), bitrate ?? limit, limit];
    this.#bitrates = limit ? [...new Set(steps)].sort((a, b) => a - b) : [];
    Object.assign($("#bitrate"), {disabled: !limit, max: this.#bitrates.length - 1, value: this.#bitrates.indexOf(bitrate ?? limit)});
    this.#showBitrate();
    if (camera) this.#showClasses(camera.state.settings);
  }

  #showHint() {
    const click = this.#cameras.size > 1 ? "Click a camera, or press Enter on it, to make it the important one. " : "";
    setText($("#hint"), this.#isMarking ? "Drag, or use the arrows to move and Shift to resize. Enter keeps it, and Escape drops it."
      : this.#canSteer && this.#cameras.size ? `${click}Drag across a picture to give a region more bits.` : "");
  }

  #showBitrate() {
    const bitrate = this.#bitrates[$("#bitrate").value], limit = this.#bitrates.at(-1);
    const text = !bitrate ? "–" : bitrateText(bitrate) + (bitrate < limit ? ` of ${bitrateText(limit)}` : "");
    setText($("#bitrate-text"), $("#bitrate").ariaValueText = text);
  }

  #slide() {
    this.#showBitrate();
    clearTimeout(this.#bitrateTimer);
    this.#bitrateTimer = setTimeout(() => {
      this.#bitrateTimer = null;
      this.#change({bitrate: this.#bitrates[$("#bitrate").value]});
    }, BITRATE_SETTLING_MS);
  }

  #showClasses({classes, known_classes: known = []}) {
    const list = $("#classes");
    if (this.#classesText !== (this.#classesText = JSON.stringify(known))) {
      list.replaceChildren(...known.map(name => {
        const chip = Object.assign(document.createElement("label"), {className: "chip"});
        chip.append(Object.assign(document.createElement("input"), {type: "checkbox", value: name}), name);
        return chip;
      }));
      if (!known.length) list.append(Object.assign(document.createElement("small"), {textContent: "This camera has no detector."}));
    }
    for (const box of list.querySelectorAll("input")) box.checked = Object.hasOwn(classes ?? {}, box.value);
  }

  #chooseClasses() {
    const weights = new Map(Object.entries(this.#camera.state.settings.classes ?? {}));
    const chosen = [...$("#classes").querySelectorAll(":checked")].map(({value}) => [value, weights.get(value) ?? 1]);
    this.actions.steer(this.#camera, {classes: Object.fromEntries(chosen)});
  }

  /** On the important camera, it makes all equal again. */
  #favour(camera) {
    if (this.#cameras.size < 2) return;
    const favoured = camera === this.#important ? null : camera;
    const weights = [...this.#cameras.values()].map(each => [each.name, {weight: each === favoured ? IMPORTANT_WEIGHT : 1}]);
    this.#change({cameras: Object.fromEntries(weights)});
  }

  async #change(json) {
    this.#sending++;
    this.#show();
    try {
      const {cameras, ...steering} = await (await request("settings", {method: "PATCH", json})).json();
      for (const [name, settings] of Object.entries(cameras)) this.#cameras.get(name)?.update({...this.#cameras.get(name).state, settings});
      this.#state.steering = steering;
    } catch (error) {
      showError(error);
    }
    this.#sending--;
    this.#show();
  }

  async #takeStill(camera) {
    const button = $("#still"), image = $("dialog img");
    if (button.ariaBusy === "true") return;
    Object.assign(button, {ariaBusy: "true", textContent: "Fetching…"});
    try {
      const still = await (await request("stills", {method: "POST", json: {camera}})).json();
      const jpeg = await (await request("still", {query: {camera}})).blob();
      URL.revokeObjectURL(image.src);
      $("#save").href = image.src = URL.createObjectURL(jpeg);
      $("#save").download = `${camera || "still"}-${still.number}.jpg`;
      await image.decode();
      setText($("#still-text"), `Still of ${camera && `${camera}, `}frame ${still.number} · ${image.naturalWidth}×${image.naturalHeight}`);
      $("dialog").showModal();
    } catch (error) {
      showError(error);
    }
    Object.assign(button, {ariaBusy: "false", textContent: "Sharp still"});
  }
}
