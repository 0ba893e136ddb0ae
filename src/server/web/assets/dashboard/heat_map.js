// A grid of coloured cells on a canvas, in which the pointer or the arrow keys pick one.

const HOTTEST = 4; // with the square root in draw(), a load of 1 is the middle of the scale
const SHADES = 64;
const SMALLEST_SPACED_CELL = 6; // CSS pixels
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

const clamp = (value, count) => Math.min(Math.max(Math.floor(value), 0), count - 1);

/** Shades from idle to hot, mixed as the legend's gradient mixes them. */
function palette(element) {
  const style = getComputedStyle(element);
  const stops = ["--heat-idle", "--heat-even", "--heat-hot"].map((name) =>
    style.getPropertyValue(name).match(/[\da-f]{2}/gi).map((pair) => parseInt(pair, 16)),
  );
  return Array.from({ length: SHADES + 1 }, (_, shade) => {
    const position = (2 * shade) / SHADES;
    const from = clamp(position, 2);
    const mix = (low, channel) => Math.round(low + (stops[from + 1][channel] - low) * (position - from));
    return `rgb(${stops[from].map(mix).join(" ")})`;
  });
}

export class HeatMap {
  /** The row and column of the picked cell, or null. */
  picked = null;

  #loads = [];
  #canvas;
  #cursor;
  #onPick;

  constructor(canvas, cursor, onPick) {
    this.#canvas = canvas;
    this.#cursor = cursor;
    this.#onPick = onPick;

    new ResizeObserver(() => this.#draw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw());
    canvas.addEventListener("pointerdown", (event) => this.#point(event));
    canvas.addEventListener("pointermove", (event) => this.#point(event));
    canvas.addEventListener("pointerleave", () => document.activeElement === canvas || this.#pick(null));
    canvas.addEventListener("keydown", (event) => this.#move(event));
    canvas.addEventListener("focus", () => this.#pick(this.picked ?? { row: 0, column: 0 }));
    canvas.addEventListener("blur", () => this.#pick(null));
  }

  /** `loads` has rows of equal length, in which 1 is an even load. */
  show(loads) {
    this.#loads = loads;
    this.#canvas.style.setProperty("--layers", loads.length);
    this.#pick(this.picked);
    this.#draw();
  }

  get #rows() {
    return this.#loads.length;
  }

  get #columns() {
    return this.#loads[0]?.length ?? 0;
  }

  #point({ offsetX, offsetY }) {
    const { clientWidth, clientHeight } = this.#canvas;
    this.#pick({
      row: (offsetY / clientHeight) * this.#rows,
      column: (offsetX / clientWidth) * this.#columns,
    });
  }

  #move(event) {
    if (!MOVES[event.key] || !this.picked) return;
    event.preventDefault();
    const [down, right] = MOVES[event.key].map((step) => (event.shiftKey ? 10 * step : step));
    this.#pick({ row: this.picked.row + down, column: this.picked.column + right });
  }

  #pick(cell) {
    const [rows, columns] = [this.#rows, this.#columns];
    this.picked =
      cell && rows > 0 ? { row: clamp(cell.row, rows), column: clamp(cell.column, columns) } : null;
    this.#cursor.hidden = !this.picked;
    if (this.picked) {
      Object.assign(this.#cursor.style, {
        top: `${(100 * this.picked.row) / rows}%`,
        left: `${(100 * this.picked.column) / columns}%`,
        height: `${100 / rows}%`,
        width: `${100 / columns}%`,
      });
    }
    this.#onPick();
  }

  #draw() {
    const canvas = this.#canvas;
    // Each cell gets at least a pixel, so that none is dropped on a narrow screen.
    canvas.width = Math.max(canvas.clientWidth * devicePixelRatio, this.#columns);
    canvas.height = Math.max(canvas.clientHeight * devicePixelRatio, this.#rows);
    const [width, height] = [canvas.width / this.#columns, canvas.height / this.#rows];
    const spaced = Math.min(width, height) >= SMALLEST_SPACED_CELL * devicePixelRatio;
    const gap = spaced ? Math.round(devicePixelRatio) : 0;
    const shades = palette(canvas);
    const context = canvas.getContext("2d");

    this.#loads.forEach((layer, row) => {
      const [top, bottom] = [Math.round(row * height), Math.round((row + 1) * height)];
      layer.forEach((load, column) => {
        const [left, right] = [Math.round(column * width), Math.round((column + 1) * width)];
        context.fillStyle = shades[Math.round(SHADES * Math.sqrt(Math.min(load / HOTTEST, 1)))];
        context.fillRect(left, top, right - left - gap, bottom - top - gap);
      });
    });
  }
}
