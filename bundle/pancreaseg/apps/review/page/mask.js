// A binary mask as the server sends it: a bounding box, and one bit for each voxel in it. Voxels are [z, y, x].

export class Mask {
  constructor({ start, size, bits, volume_ml, warning }) {
    Object.assign(this, { start, size, bits, volumeMl: volume_ml, warning });
    this.bytes = Uint8Array.from(atob(bits), (character) => character.charCodeAt(0));
  }

  get isEmpty() {
    return this.size[0] === 0;
  }

  equals(other) {
    return this.bits === other.bits && String([this.start, this.size]) === String([other.start, other.size]);
  }

  has(voxel) {
    let bitIndex = 0;
    for (let axis = 0; axis < 3; axis++) {
      const index = voxel[axis] - this.start[axis];
      if (index < 0 || index >= this.size[axis]) return false;
      bitIndex = bitIndex * this.size[axis] + index;
    }
    return ((this.bytes[bitIndex >> 3] >> (bitIndex & 7)) & 1) === 1;
  }

  /** Return, for each axis, the slice with the mask's largest area. Of equal ones it takes the middle one. */
  findLargestSlices() {
    const [, rowCount, columnCount] = this.size;
    const areas = this.size.map((count) => Array(count).fill(0));
    this.bytes.forEach((byte, byteIndex) => {
      for (let bit = 0; byte >> bit; bit++) {
        const index = 8 * byteIndex + bit;
        const offsets = [index / (rowCount * columnCount), (index / columnCount) % rowCount, index % columnCount];
        offsets.forEach((offset, axis) => (areas[axis][Math.floor(offset)] += (byte >> bit) & 1));
      }
    });
    return areas.map((axisAreas, axis) => {
      const maxArea = Math.max(...axisAreas);
      const largest = [...axisAreas.keys()].filter((offset) => axisAreas[offset] === maxArea);
      return this.start[axis] + largest[Math.floor(largest.length / 2)];
    });
  }

  /** Call `visit(row, column, isInside)` over the box in one slice, and one row and column beyond it. */
  #visitSlice(index, [rowAxis, columnAxis], visit) {
    const voxel = [index, index, index];
    const isInside = (row, column) => {
      voxel[rowAxis] = row;
      voxel[columnAxis] = column;
      return this.has(voxel);
    };
    for (let row = this.start[rowAxis]; row <= this.start[rowAxis] + this.size[rowAxis]; row++) {
      for (let column = this.start[columnAxis]; column <= this.start[columnAxis] + this.size[columnAxis]; column++) {
        visit(row, column, isInside);
      }
    }
  }

  /** Return the edges between inside and outside in one slice. Each voxel is a unit square around its indices. */
  createOutlinePath(index, axes) {
    const path = new Path2D();
    this.#visitSlice(index, axes, (row, column, isInside) => {
      if (isInside(row, column) !== isInside(row - 1, column)) path.rect(column - 0.5, row - 0.5, 1, 0);
      if (isInside(row, column) !== isInside(row, column - 1)) path.rect(column - 0.5, row - 0.5, 0, 1);
    });
    return path;
  }

  /** Return the voxels of one slice, in the same coordinates. */
  createFillPath(index, axes) {
    const path = new Path2D();
    this.#visitSlice(index, axes, (row, column, isInside) => {
      if (isInside(row, column)) path.rect(column - 0.5, row - 0.5, 1, 1);
    });
    return path;
  }
}
