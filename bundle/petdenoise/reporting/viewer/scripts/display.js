// What all panes show: which image, where, and in which colours.

/** @typedef {{position: Position, label: string, colour?: string}} Ring */
/** @typedef {{width: number, height: number, steps: Float32Array}} Plane Its first row is the picture's top. */

/**
 * 256 pixels that pass evenly through these colours.
 * @param {string[]} colours
 */
function palette(...colours) {
  const stops = colours.map((colour) => [1, 3, 5].map((at) => Number.parseInt(colour.slice(at, at + 2), 16)));
  const bytes = Uint8ClampedArray.from({ length: 1024 }, (_, index) => {
    const [place, channel] = [((index >> 2) / 255) * (stops.length - 1), index & 3];
    const below = Math.min(Math.floor(place), stops.length - 2);
    return channel === 3
      ? 255
      : stops[below][channel] + (place - below) * (stops[below + 1][channel] - stops[below][channel]);
  });
  return { colours, pixels: new Uint32Array(bytes.buffer) };
}

/** @type {Record<string, ReturnType<typeof palette>>} */
const PALETTES = {
  inverted: palette("#ffffff", "#000000"),
  grey: palette("#000000", "#ffffff"),
  hot: palette("#000000", "#ff0000", "#ffff00", "#ffffff"),
  rainbow: palette("#000000", "#0000ff", "#00ffff", "#00ff00", "#ffff00", "#ff0000"),
  signed: palette("#2166ac", "#ffffff", "#b2182b"),
};
/** @type {Record<string, number[]>} In Hounsfield units. */
const CT_WINDOWS = { soft: [-160, 240], lung: [-1350, 150], bone: [-450, 1050] };
const DIFFERENCE = -1;
/** The difference's window reaches this share of the PET's, to either side. */
const DIFFERENCE_SHARE = 0.25;
const ANGLES = 36;

class Display {
  /** @param {Images} images */
  constructor(images) {
    this.images = images;
    /** The index of a PET image, or `DIFFERENCE`. */
    this.shown = images.pet.length - 1;
    /** The one whose difference from the first can be shown. */
    this.compared = this.shown;
    this.cursor = images.nearest(images.header.body.map(([first, end]) => (first + end - 1) / 2));
    this.top = images.header.top;
    this.colours = "inverted";
    /** `pet`, `fused` or `ct`. */
    this.blend = images.ct ? "fused" : "pet";
    this.ctWindow = "soft";
    this.zoom = 1;
    /** The projection's, in steps from the front towards the patient's left. */
    this.angle = 0;
    this.overlays = true;
    /** @type {Ring[]} */
    this.rings = [];
  }

  /** The PET image that is shown. The difference is projected as the image that is compared. */
  get layer() {
    return this.images.pet[this.shown === DIFFERENCE ? this.compared : this.shown];
  }

  /** Grey cannot be told from the CT beneath it. */
  get slicePalette() {
    if (this.shown === DIFFERENCE) return PALETTES.signed;
    return PALETTES[this.blend === "fused" && this.colours !== "rainbow" ? "hot" : this.colours];
  }

  /** @returns {number[]} The values at the ends of `slicePalette`. */
  get window() {
    return this.shown === DIFFERENCE ? [-DIFFERENCE_SHARE * this.top, DIFFERENCE_SHARE * this.top] : [0, this.top];
  }
}

/**
 * Draw a plane into a canvas, with a pixel for each of its own.
 * @param {HTMLCanvasElement} canvas
 * @param {Plane} plane
 * @param {Uint32Array} colours
 * @param {number[]} window In the plane's steps.
 */
function paint(canvas, { width, height, steps }, colours, [low, high]) {
  const picture = new ImageData(width, height);
  const pixels = new Uint32Array(picture.data.buffer);
  const gain = 255 / (high - low);
  for (let index = 0; index < pixels.length; index++) {
    const level = (steps[index] - low) * gain + 0.5;
    pixels[index] = colours[level < 0 ? 0 : level > 255 ? 255 : level | 0];
  }
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  contextOf(canvas).putImageData(picture, 0, 0);
  return canvas;
}
