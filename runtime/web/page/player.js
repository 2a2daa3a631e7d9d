// One camera's pictures onto a canvas: the link's H.264 through WebCodecs, or finished JPEGs.

export const canDecode = "VideoDecoder" in window &&
  (await VideoDecoder.isConfigSupported({codec: "avc1.640028"}).catch(() => ({}))).supported === true;

export class Player {
  #canvas; #onShown; #tell; #decoder;
  #decoding = new Map();
  #count = 0;
  #shown = 0;

  /** `tell` takes a message for the receiver, which sends more only as pictures are taken. */
  constructor(canvas, onShown, tell) {
    [this.#canvas, this.#onShown, this.#tell] = [canvas, onShown, tell];
  }

  play(about, data) {
    if (!about.parts) return this.#showFinished(about, data);
    try {
      this.#decode(about, data);
    } catch {
      this.#tell({type: "broken"});
    }
  }

  /** Hardware has only so many decoders. */
  stop() {
    if (this.#decoder?.state === "configured") this.#decoder.close();
    this.#decoding.clear();
  }

  #decode(about, data) {
    if (about.codec) this.#configure(about);
    let start = 0;
    // A stereo stream holds its views in turn, and each is predicted from both.
    about.parts.forEach((size, view) => {
      const timestamp = ++this.#count, type = about.codec && !view ? "key" : "delta";
      if (view === about.view) this.#decoding.set(timestamp, about);
      this.#decoder.decode(new EncodedVideoChunk({type, timestamp, data: data.subarray(start, start += size)}));
    });
  }

  #configure(about) {
    if (this.#decoder?.state !== "configured") {
      this.#decoding.clear();
      this.#decoder = new VideoDecoder({output: frame => this.#decoded(frame), error: () => this.#tell({type: "broken"})});
    }
    this.#decoder.configure({
      codec: about.codec, codedWidth: about.coded_size[0], codedHeight: about.coded_size[1], optimizeForLatency: true,
      colorSpace: {fullRange: true, matrix: "smpte170m", primaries: "bt709", transfer: "iec61966-2-1"},
    });
  }

  #decoded(frame) {
    const about = this.#decoding.get(frame.timestamp);
    if (this.#decoding.delete(frame.timestamp)) this.#show(frame, about, ...about.size.map(side => side / about.factor));
    frame.close();
  }

  async #showFinished(about, data) {
    const image = await createImageBitmap(new Blob([data], {type: "image/jpeg"}));
    this.#show(image, about, image.width, image.height);
    image.close();
  }

  /** The two ways take different times, so a picture may have been overtaken. */
  #show(image, about, width, height) {
    this.#tell({type: "taken", id: about.id});
    if (about.id < this.#shown) return;
    this.#shown = about.id;
    const canvas = this.#canvas, size = {width: Math.round(width), height: Math.round(height)};
    if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
    canvas.getContext("2d", {alpha: false}).drawImage(image, 0, 0, width, height, 0, 0, size.width, size.height);
    this.#onShown(about);
  }
}
