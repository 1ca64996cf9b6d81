// The volumes that images.py packs. Their axes run to the head, the back and the patient's left.

/** @typedef {number[]} Voxel Slice, row and column. */
/** @typedef {number[]} Position DICOM's patient coordinates, in millimetres. */
/** @typedef {{shape: number[], codes: Uint16Array}} Layer */
/**
 * @typedef {object} Header
 * @property {string[]} names
 * @property {string} units
 * @property {number[]} shape
 * @property {number[]} spacing
 * @property {number[][]} toPatient
 * @property {number[][]} toVoxel
 * @property {number} step The PET's value for one step.
 * @property {number} top The window to start with.
 * @property {number[][]} body Along each axis, the first voxel of the patient and the one past the last.
 * @property {number[] | null} ctShape
 * @property {boolean} reduced
 * @property {boolean} sidesKnown
 */

/** For each 16-bit float, the count of steps that it stands for. The 1024 is the offset of images.py. */
const STEPS = Float32Array.from({ length: 65536 }, (_, code) => {
  const [exponent, fraction] = [(code >> 10) & 31, code & 1023];
  return (code >> 15 ? -1 : 1) * Math.max(0, (1024 + fraction) * 2 ** (exponent - 1) - 1024);
});

class Images {
  /** @param {ArrayBuffer} packed */
  constructor(packed) {
    const length = new DataView(packed).getUint32(0, true);
    /** @type {Header} */
    this.header = JSON.parse(new TextDecoder().decode(new Uint8Array(packed, 4, length)));
    let offset = 4 + length;
    /** @type {(shape: number[]) => Layer} */
    const next = (shape) => {
      const codes = new Uint16Array(packed, offset, shape[0] * shape[1] * shape[2]);
      offset += codes.byteLength;
      return { shape, codes };
    };
    this.pet = this.header.names.map(() => next(this.header.shape));
    this.ct = this.header.ctShape && next(this.header.ctShape);
  }

  /** @param {Voxel} voxel */
  positionOf(voxel) {
    return transformed(this.header.toPatient, voxel);
  }

  /**
   * @param {Position} position
   * @returns {Voxel} Not rounded.
   */
  voxelOf(position) {
    return transformed(this.header.toVoxel, position);
  }

  /** @param {Voxel} voxel */
  nearest(voxel) {
    return voxel.map((index, axis) => clamp(Math.round(index), 0, this.header.shape[axis] - 1));
  }

  /**
   * A layer's own index along an axis, for the PET's. CT may have finer pixels.
   * @param {Layer} layer
   * @param {number} axis
   * @param {number} index
   */
  indexIn(layer, axis, index) {
    return Math.floor(((index + 0.5) * layer.shape[axis]) / this.header.shape[axis]);
  }

  /**
   * In the PET's units, or in Hounsfield units.
   * @param {Layer} layer
   * @param {Voxel} voxel
   */
  valueAt(layer, voxel) {
    const [slice, row, column] = voxel.map((index, axis) => this.indexIn(layer, axis, index));
    const steps = STEPS[layer.codes[(slice * layer.shape[1] + row) * layer.shape[2] + column]];
    return layer === this.ct ? steps : steps * this.header.step;
  }
}

/**
 * @param {number[][]} matrix
 * @param {number[]} point
 */
function transformed(matrix, point) {
  return matrix.map((row) => row[0] * point[0] + row[1] * point[1] + row[2] * point[2] + row[3]);
}
