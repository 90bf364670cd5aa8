// Trains the Fashion-MNIST network, and tries it on pictures.
import { byId, element, onFile, report, startWorker } from "./page.js";

const CLASSES = "T-shirt,Trousers,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot".split(
  ",",
);
const [SIDE, BATCH, SAMPLES] = [28, 32, 10];
const CHART = { width: 600, height: 200, mostLoss: 2.5 };

const call = startWorker();
const losses: number[] = [];
const percent = (share: number): string => `${(100 * share).toFixed(1)}%`;

function plot(steps: number): void {
  const point = (loss: number, step: number): string =>
    `${(CHART.width * step) / steps},${CHART.height * (1 - loss / CHART.mostLoss)}`;
  byId("curve").setAttribute("points", losses.map(point).join(" "));
}

function draw(canvas: HTMLCanvasElement, pixels: Uint8Array): HTMLCanvasElement {
  const colours = new Uint8ClampedArray([...pixels].flatMap((own) => [own, own, own, 255]));
  canvas.width = canvas.height = SIDE;
  canvas.getContext("2d")?.putImageData(new ImageData(colours, SIDE), 0, 0);
  return canvas;
}

/** A picture as the data set has them: small, grey, and light on black. */
async function pixelsOf(file: File): Promise<Uint8Array> {
  const picture = await createImageBitmap(file);
  const scale = SIDE / Math.max(picture.width, picture.height);
  const [width, height] = [picture.width * scale, picture.height * scale];
  const [left, top] = [(SIDE - width) / 2, (SIDE - height) / 2];
  const context = new OffscreenCanvas(SIDE, SIDE).getContext(
    "2d",
  ) as OffscreenCanvasRenderingContext2D;
  context.imageSmoothingQuality = "high";
  context.drawImage(picture, left, top, width, height);
  const { data } = context.getImageData(0, 0, SIDE, SIDE);
  // What is transparent, and the margin, count as background. So does the first corner's shade.
  const channel = (pixel: number, at: number): number => data[4 * pixel + at] ?? 0;
  const grey = (pixel: number): number =>
    (channel(pixel, 0) + channel(pixel, 1) + channel(pixel, 2)) / 3;
  const corner = Math.ceil(top) * SIDE + Math.ceil(left);
  const background = channel(corner, 3) ? grey(corner) : 255;
  return Uint8Array.from(
    { length: SIDE * SIDE },
    (_, own) => (Math.abs(grey(own) - background) * channel(own, 3)) / 255,
  );
}

const classify = (given: Uint8Array | Promise<Uint8Array>): Promise<void> =>
  report("guess", "Looking…", async () => {
    const pixels = await given;
    draw(byId("seen"), pixels);
    const { label, chance } = await call("guess", pixels);
    return `${CLASSES[label]}, ${percent(chance)} sure${losses.length ? "" : ". It hasn't trained yet"}`;
  });

onFile("picture-file", (file) => classify(pixelsOf(file)));

const button = byId<HTMLButtonElement>("train");
button.onclick = async () => {
  button.disabled = true;
  await report("train-status", "Compiling…", async () => {
    const before = losses.length;
    let total = 0;
    const right = await call("train", BATCH, ({ step, steps, loss }) => {
      // It tells the mean over the epoch so far.
      losses.push(loss * step - total);
      total = loss * step;
      plot(before + steps);
      byId("train-status").textContent = `Step ${step} of ${steps}: mean loss ${loss.toFixed(3)}`;
    });
    return `${percent(right)} of the test pictures are right`;
  });
  button.disabled = false;
};

report("guess", "Fetching pictures…", async () => {
  for (const [number, pixels] of (await call("samples", SAMPLES)).entries()) {
    const sample = element("button", draw(element("canvas"), pixels));
    Object.assign(sample, { ariaLabel: `Picture ${number + 1}`, onclick: () => classify(pixels) });
    byId("samples").append(sample);
  }
  return "";
});
