// All the work, away from the page's thread.
import { Model, type Progress, type Tensor, zeros } from "../dist/index.js";

const TIMED_MS = 2000;

let dropped: Model | undefined;
let fashion: ReturnType<typeof loadFashion> | undefined;
let epochs = 0;

async function download(name: string): Promise<Blob> {
  const response = await fetch(new URL(`../fashion/${name}`, import.meta.url));
  if (!response.ok) throw new Error(`cannot fetch ${name}: ${response.statusText}`);
  return response.blob();
}

/** An IDX file of bytes has its rank at byte 3, then its sizes, and then its elements. */
async function readIdx(name: string): Promise<Tensor & { type: "uint8" }> {
  const plain = (await download(name)).stream().pipeThrough(new DecompressionStream("gzip"));
  const view = new DataView(await new Response(plain).arrayBuffer());
  const shape = Array.from({ length: view.getUint8(3) }, (_, axis) => view.getUint32(4 + 4 * axis));
  return { type: "uint8", shape, data: new Uint8Array(view.buffer, 4 + 4 * shape.length) };
}

async function loadFashion() {
  const part = async (name: string) => ({
    images: await readIdx(`${name}-images-idx3-ubyte.gz`),
    target: await readIdx(`${name}-labels-idx1-ubyte.gz`),
  });
  const model = await Model.load(await download("untrained.onnx"));
  return { model, train: await part("train"), test: await part("t10k") };
}

function loadedFashion(): ReturnType<typeof loadFashion> {
  fashion ??= loadFashion();
  return fashion;
}

function guess(model: Model, data: Uint8Array): { label: number; chance: number } {
  const { logits } = model.run({ images: { type: "uint8", shape: [1, 28, 28], data } });
  const scores = Array.from(logits?.data as Float32Array);
  const best = Math.max(...scores);
  const total = scores.reduce((sum, own) => sum + Math.exp(own - best), 0);
  return { label: scores.indexOf(best), chance: 1 / total };
}

const picture = ({ data }: { data: Uint8Array }, row: number): Uint8Array =>
  data.slice(row * 784, (row + 1) * 784);

const calls = {
  async open(file: File) {
    dropped?.free();
    dropped = await Model.load(file);
    return { ...dropped };
  },

  /** Takes the free sizes by name. */
  async time(sizes: Map<string, number>) {
    const model = dropped as Model;
    const inputs = model.inputs.map(({ name, type, shape }) => {
      if (!type || !shape) throw new Error(`the file doesn't give the type and rank of ${name}`);
      return [
        name,
        zeros(
          type,
          shape.map((own) => (typeof own === "number" ? own : (sizes.get(own) ?? 1))),
        ),
      ];
    });
    const once = (): number => {
      const start = performance.now();
      model.run(Object.fromEntries(inputs));
      return performance.now() - start;
    };
    const [first, end, times] = [once(), performance.now() + TIMED_MS, [once()]];
    while (performance.now() < end) times.push(once());
    return {
      first,
      median: times.sort((a, b) => a - b)[times.length >> 1] as number,
      runs: times.length,
    };
  },

  async samples(count: number) {
    const { test } = await loadedFashion();
    return Array.from({ length: count }, (_, row) => picture(test.images, row));
  },

  /** Gives the share of the test pictures that it then gets right. */
  async train(batchSize: number, onStep: (progress: Progress) => void) {
    const { model, train, test } = await loadedFashion();
    model.train(train, { loss: "cross-entropy", batchSize, seed: epochs++, onStep });
    const isRight = (label: number, row: number): boolean =>
      guess(model, picture(test.images, row)).label === label;
    return test.target.data.filter(isRight).length / test.target.data.length;
  },

  async guess(pixels: Uint8Array) {
    return guess((await loadedFashion()).model, pixels);
  },
};

export type Calls = typeof calls;

self.onmessage = async ({
  data: [name, argument],
  ports: [port],
}: MessageEvent<[keyof Calls, never]>) => {
  try {
    const result = await calls[name](argument, (progress) => port?.postMessage({ progress }));
    port?.postMessage({ result });
  } catch (error) {
    port?.postMessage({ error: error instanceof Error ? error.message : `${error}` });
  }
};
