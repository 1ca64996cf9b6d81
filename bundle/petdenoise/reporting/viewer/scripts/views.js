// The two ways to look at a volume. A point of a view is millimetres to the right of its picture's corner, and below it.

/** @typedef {{canvas: HTMLCanvasElement, opacity: number}} Picture */
/** @typedef {Slice | Projection} View */

/** For each axis, the letters of its start and its end: feet and head, anterior and posterior, right and left. */
const SIDES = ["FH", "AP", "RL"];

class Slice {
  /**
   * @param {Display} display
   * @param {number} through The axis that the slice cuts.
   */
  constructor(display, through) {
    this.display = display;
    this.header = display.images.header;
    this.through = through;
    this.down = through === 0 ? 1 : 0;
    this.across = through === 2 ? 1 : 2;
    this.canvases = [document.createElement("canvas"), document.createElement("canvas")];
  }

  /** The picture's width and height. */
  get size() {
    return [this.across, this.down].map((axis) => this.header.shape[axis] * this.header.spacing[axis]);
  }

  /** Two opposite corners of the patient. */
  get body() {
    return [0, 1].map((end) => this.pointOf(this.header.body.map((range) => range[end] - 0.5)));
  }

  /** The letters at the left, right, top and bottom. */
  get sides() {
    return [...SIDES[this.across], ...(this.down === 0 ? "HF" : SIDES[this.down])];
  }

  get count() {
    return this.header.shape[this.through];
  }

  get index() {
    return this.display.cursor[this.through];
  }

  set index(index) {
    this.display.cursor[this.through] = clamp(index, 0, this.count - 1);
  }

  get background() {
    const { blend, slicePalette, shown } = this.display;
    return blend === "pet" ? slicePalette.colours[shown === DIFFERENCE ? 1 : 0] : "#000000";
  }

  /** @param {Voxel} voxel */
  pointOf(voxel) {
    const [right, down] = [this.across, this.down].map((axis) => (voxel[axis] + 0.5) * this.header.spacing[axis]);
    return [right, this.down === 0 ? this.size[1] - down : down];
  }

  /**
   * How far a voxel lies from the slice, in millimetres.
   * @param {Voxel} voxel
   */
  distanceOf(voxel) {
    return Math.abs(Math.round(voxel[this.through]) - this.index) * this.header.spacing[this.through];
  }

  /** @param {number[]} point */
  voxelAt([right, down]) {
    const voxel = [...this.display.cursor];
    voxel[this.across] = right / this.header.spacing[this.across] - 0.5;
    voxel[this.down] = (this.down === 0 ? this.size[1] - down : down) / this.header.spacing[this.down] - 0.5;
    return this.display.images.nearest(voxel);
  }

  /** @returns {Picture[]} From the bottom up. */
  pictures() {
    const { images, blend, shown, layer, slicePalette, window, ctWindow } = this.display;
    const pictures = [];
    if (images.ct && blend !== "pet") {
      const canvas = paint(this.canvases[0], this.plane(images.ct), PALETTES.grey.pixels, CT_WINDOWS[ctWindow]);
      pictures.push({ canvas, opacity: 1 });
    }
    if (blend !== "ct") {
      const plane = this.plane(layer);
      if (shown === DIFFERENCE) {
        const first = this.plane(images.pet[0]).steps;
        plane.steps = plane.steps.map((steps, index) => steps - first[index]);
      }
      const ends = window.map((value) => value / this.header.step);
      pictures.push({
        canvas: paint(this.canvases[1], plane, slicePalette.pixels, ends),
        opacity: blend === "pet" ? 1 : 0.55,
      });
    }
    return pictures;
  }

  /**
   * @param {Layer} layer
   * @returns {Plane}
   */
  plane(layer) {
    const { shape, codes } = layer;
    const strides = [shape[1] * shape[2], shape[2], 1];
    const [width, height, stride] = [shape[this.across], shape[this.down], strides[this.across]];
    const first = this.display.images.indexIn(layer, this.through, this.index) * strides[this.through];
    const steps = new Float32Array(width * height);
    for (let row = 0; row < height; row++) {
      const start = first + (this.down === 0 ? height - 1 - row : row) * strides[this.down];
      for (let column = 0; column < width; column++)
        steps[row * width + column] = STEPS[codes[start + column * stride]];
    }
    return { width, height, steps };
  }
}

/** The maximum-intensity projection of the patient, who turns about the long axis. */
class Projection {
  /** @param {Display} display */
  constructor(display) {
    this.display = display;
    this.header = display.images.header;
    const { body, spacing } = this.header;
    this.middle = body.map(([first, end]) => (first + end - 1) / 2);
    this.extent = body.map(([first, end], axis) => (end - first) * spacing[axis]);
    this.pixel = Math.max(spacing[1], spacing[2]);
    // Seen from the front, the pixels lie on the columns of voxels.
    const columns = body[2][1] - body[2][0];
    this.width = columns + 2 * Math.ceil((Math.hypot(this.extent[1], this.extent[2]) / this.pixel - columns) / 2);
    this.size = [this.width * this.pixel, this.header.shape[0] * spacing[0]];
    this.count = ANGLES;
    this.canvas = document.createElement("canvas");
    /** @type {Map<Layer, Plane[]>} By angle. */
    this.planes = new Map(display.images.pet.map((layer) => [layer, []]));
  }

  get body() {
    const half = Math.max(this.extent[1], this.extent[2]) / 2;
    const [bottom, top] = this.header.body[0].map((slice) => this.size[1] - slice * this.header.spacing[0]);
    return [
      [this.size[0] / 2 - half, top],
      [this.size[0] / 2 + half, bottom],
    ];
  }

  /** How far a step to the patient's back, and one to the left, lead to the picture's right. */
  get direction() {
    const radians = (2 * Math.PI * this.index) / ANGLES;
    return [Math.sin(radians), Math.cos(radians)];
  }

  get sides() {
    /** @type {(sign: number) => string} */
    const towards = (sign) => {
      const letters = this.direction.map((share, at) =>
        Math.abs(share) > 0.3 ? SIDES[1 + at][+(sign * share > 0)] : "",
      );
      return letters[1] + letters[0];
    };
    return [towards(-1), towards(1), "H", "F"];
  }

  get index() {
    return this.display.angle;
  }

  set index(index) {
    this.display.angle = ((index % ANGLES) + ANGLES) % ANGLES;
  }

  get background() {
    return PALETTES[this.display.colours].colours[0];
  }

  /** @param {Voxel} voxel */
  pointOf(voxel) {
    const [back, left] = [1, 2].map((axis) => (voxel[axis] - this.middle[axis]) * this.header.spacing[axis]);
    const right = back * this.direction[0] + left * this.direction[1];
    return [this.size[0] / 2 + right, this.size[1] - (voxel[0] + 0.5) * this.header.spacing[0]];
  }

  distanceOf() {
    return 0;
  }

  /**
   * The hottest voxel behind a point, which is the one that shows there.
   * @param {number[]} point
   */
  voxelAt([right, down]) {
    const { images, layer, cursor } = this.display;
    const [slice] = images.nearest([(this.size[1] - down) / this.header.spacing[0] - 0.5, 0, 0]);
    const [, rows, columns] = layer.shape;
    const column = Math.floor(right / this.pixel);
    let [hottest, most] = [cursor[1] * columns + cursor[2], -Infinity];
    const { offsets, pixels } = this.rays();
    pixels.forEach((pixel, at) => {
      const steps = pixel === column ? STEPS[layer.codes[slice * rows * columns + offsets[at]]] : -Infinity;
      if (steps > most) [hottest, most] = [offsets[at], steps];
    });
    return [slice, Math.floor(hottest / columns), hottest % columns];
  }

  /** @returns {Picture[]} */
  pictures() {
    const { layer, colours, top } = this.display;
    const known = /** @type {Plane[]} */ (this.planes.get(layer));
    known[this.index] ??= this.plane(layer);
    const canvas = paint(this.canvas, known[this.index], PALETTES[colours].pixels, [0, top / this.header.step]);
    return [{ canvas, opacity: 1 }];
  }

  /** For each of the patient's voxels in a slice: its offset there, and the picture's column that it falls on. */
  rays() {
    const { body, spacing, shape } = this.header;
    const [down, across] = this.direction.map((share, at) => (share * spacing[1 + at]) / this.pixel);
    const offsets = new Int32Array((body[1][1] - body[1][0]) * (body[2][1] - body[2][0]));
    const pixels = new Int32Array(offsets.length);
    for (let row = body[1][0], at = 0; row < body[1][1]; row++) {
      for (let column = body[2][0]; column < body[2][1]; column++, at++) {
        offsets[at] = row * shape[2] + column;
        pixels[at] = this.width / 2 + (row - this.middle[1]) * down + (column - this.middle[2]) * across;
      }
    }
    return { offsets, pixels };
  }

  /**
   * @param {Layer} layer
   * @returns {Plane}
   */
  plane({ shape, codes }) {
    const { offsets, pixels } = this.rays();
    // As signed integers, positive floats keep their order, and negative ones are below 0.
    const signed = new Int16Array(codes.buffer, codes.byteOffset, codes.length);
    const [width, height] = [this.width, shape[0]];
    const steps = new Float32Array(width * height);
    const maxima = new Int16Array(width);
    for (let slice = 0; slice < height; slice++) {
      const first = slice * shape[1] * shape[2];
      maxima.fill(0);
      for (let at = 0; at < offsets.length; at++) {
        const code = signed[first + offsets[at]];
        if (code > maxima[pixels[at]]) maxima[pixels[at]] = code;
      }
      for (let column = 0; column < width; column++)
        steps[(height - 1 - slice) * width + column] = STEPS[maxima[column]];
    }
    return { width, height, steps };
  }
}
