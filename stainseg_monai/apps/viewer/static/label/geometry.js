// Operations on outlines. They paint onto a fine raster and trace it, so any scribble gives a simple ring.

const MAX_CELLS_PER_PIXEL = 6;
const MAX_RASTER_SIDE = 800;
const STEPS = [
  [1, 0],
  [0, 1],
  [-1, 0],
  [0, -1],
];
// For each step along the edges between cells: the cell that lies ahead of a corner and to the right.
const AHEAD_RIGHT = [
  [0, 0],
  [-1, 0],
  [-1, -1],
  [0, -1],
];

export const polygon = (ring) => new ol.geom.Polygon([[...ring, ring[0]]]);

export const area = (ring) => Math.abs(polygon(ring).getArea());

export const contains = (ring, point) => polygon(ring).intersectsCoordinate(point);

export const innerPoint = (ring) => polygon(ring).getInteriorPoint().getCoordinates().slice(0, 2);

export function centroid(ring) {
  let [x, y, weight] = [0, 0, 0];
  ring.forEach(([x0, y0], index) => {
    const [x1, y1] = ring[(index + 1) % ring.length];
    const cross = x0 * y1 - x1 * y0;
    [x, y, weight] = [x + (x0 + x1) * cross, y + (y0 + y1) * cross, weight + cross];
  });
  return [x / (3 * weight), y / (3 * weight)];
}

/** The ring that a freehand stroke encloses, if any. */
export function enclosed(stroke) {
  const raster = new Raster(stroke, 0);
  raster.fill(stroke);
  return raster.rings()[0];
}

/** The parts into which a stroke cuts a ring, largest first. */
export function split(ring, stroke) {
  const raster = new Raster(ring, 0);
  raster.fill(ring);
  raster.erase(stroke, 2 / raster.scale);
  return raster.rings();
}

/** One ring around all of these, closing gaps up to `gap` wide. There is none if they lie further apart. */
export function merge(rings, gap) {
  const raster = new Raster(rings.flat(), gap);
  rings.forEach((ring) => raster.fill(ring, gap));
  const [grown] = raster.rings();
  raster.erase([...grown, grown[0]], gap);
  const [merged] = raster.rings();
  return merged && rings.every((ring) => contains(merged, innerPoint(ring))) ? merged : undefined;
}

class Raster {
  constructor(points, margin) {
    const extent = ol.extent.buffer(ol.extent.boundingExtent(points), margin + 1);
    const size = ol.extent.getSize(extent);
    this.corner = extent.slice(0, 2);
    this.scale = Math.min(MAX_CELLS_PER_PIXEL, MAX_RASTER_SIDE / Math.max(...size));
    const canvas = new OffscreenCanvas(...size.map((side) => Math.ceil(side * this.scale)));
    this.context = canvas.getContext("2d", { willReadFrequently: true });
    this.context.scale(this.scale, this.scale);
    this.context.translate(-extent[0], -extent[1]);
    this.context.lineJoin = this.context.lineCap = "round";
  }

  /** Paint a ring's inside, grown by half of `edgeWidth`. */
  fill(ring, edgeWidth = 0) {
    this.#path([...ring, ring[0]], "source-over", edgeWidth);
    this.context.fill();
    if (edgeWidth) this.context.stroke();
  }

  erase(line, width) {
    this.#path(line, "destination-out", width);
    this.context.stroke();
  }

  /** The outline of each painted part, largest first. */
  rings() {
    const { width, height } = this.context.canvas;
    const { data } = this.context.getImageData(0, 0, width, height);
    const isPainted = (x, y) => x >= 0 && x < width && data[(y * width + x) * 4 + 3] > 127;
    const [traced, rings] = [new Set(), []];
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) {
        if (!isPainted(x, y) || isPainted(x, y - 1) || traced.has(y * width + x)) continue;
        const edge = trace(isPainted, x, y, (column, row) => traced.add(row * width + column));
        const line = new ol.geom.LineString(edge).simplify(1.2).getCoordinates();
        if (line.length > 2) rings.push(line.map((point) => point.map((cell, axis) => this.#toSlide(cell, axis))));
      }
    }
    return rings.sort((a, b) => area(b) - area(a));
  }

  #toSlide(cell, axis) {
    return Math.round((this.corner[axis] + cell / this.scale) * 100) / 100;
  }

  #path(points, operation, width) {
    Object.assign(this.context, { globalCompositeOperation: operation, lineWidth: width });
    this.context.beginPath();
    points.forEach(([x, y]) => this.context.lineTo(x, y));
  }
}

/** Walk round a part from the top left corner of a cell on its top edge, with the paint always on the right. */
function trace(isPainted, startX, startY, onTopEdge) {
  const corners = [];
  let [x, y, heading] = [startX, startY, 0];
  const ahead = (turn) => isPainted(x + AHEAD_RIGHT[(heading + turn) % 4][0], y + AHEAD_RIGHT[(heading + turn) % 4][1]);
  do {
    corners.push([x, y]);
    if (heading === 0) onTopEdge(x, y);
    [x, y] = [x + STEPS[heading][0], y + STEPS[heading][1]];
    if (!ahead(0)) heading = (heading + 1) % 4;
    else if (ahead(3)) heading = (heading + 3) % 4;
  } while (x !== startX || y !== startY || heading !== 0);
  return corners;
}
