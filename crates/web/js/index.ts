import { guarded, SeafanError } from "./error.js";
import { type Core, Files, Language, open } from "./modules.js";
import {
  type GenerateOptions,
  type Message,
  type Scores,
  type TrainOptions,
  toJson,
} from "./options.js";
import { fromCore, type Tensors, type Type, toCore, typeOf } from "./tensors.js";

export { type ErrorKind, SeafanError } from "./error.js";
export type { GenerateOptions, Message, Progress, Scores, TrainOptions } from "./options.js";
export { type Tensor, type Tensors, type Type, zeros } from "./tensors.js";

/** An input or an output. A size that is free has a name. An ONNX file may leave the rest out. */
export interface Port {
  name: string;
  type: Type | null;
  shape: (number | string)[] | null;
}

/** The largest file that 32-bit memory can hold in one piece. */
const MOST_BYTES = 2 ** 31 - 1;

/** A model that has what only one of the modules can do. */
function only<T extends Core>(kind: { prototype: T }, core: Core, problem: string): T {
  if (Object.getPrototypeOf(core) !== kind.prototype) throw new SeafanError("Unsupported", problem);
  return core as T;
}

/**
 * A model from an ONNX, TFLite or GGUF file. Its calls compute on the caller's thread, so a page
 * should make them in a worker.
 */
export class Model {
  readonly format: "onnx" | "tflite" | "gguf";
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  /** How many numbers its weights stand for. */
  readonly weightCount: number;
  #core: Core | undefined;
  /** Tells the latest text from those that it has replaced. */
  #texts = 0;

  private constructor(core: Core) {
    const { format, inputs, outputs, weightCount } = JSON.parse(core.describe());
    const port = ({ name, dtype, shape }: Port & { dtype: string | null }): Port => ({
      name,
      type: dtype === null ? null : typeOf(dtype),
      shape,
    });
    this.#core = core;
    this.format = format;
    this.inputs = inputs.map(port);
    this.outputs = outputs.map(port);
    this.weightCount = weightCount;
  }

  /** Reads a file, whose first bytes tell its format. */
  static async load(file: Uint8Array | ArrayBuffer | Blob): Promise<Model> {
    const size = file instanceof Blob ? file.size : file?.byteLength;
    if (size === undefined) {
      throw new SeafanError(
        "Argument",
        "a model is loaded from a Uint8Array, an ArrayBuffer or a Blob",
      );
    }
    if (size > MOST_BYTES) {
      throw new SeafanError(
        "Memory",
        `a model of ${size} bytes is too large for WebAssembly's memory`,
      );
    }
    const all = file instanceof Blob ? await file.arrayBuffer() : file;
    const bytes = ArrayBuffer.isView(all)
      ? new Uint8Array(all.buffer, all.byteOffset, size)
      : new Uint8Array(all);
    return new Model(await open(bytes));
  }

  /** Computes all the outputs, in the file's order. The first run compiles the model. */
  run(inputs: Tensors): Tensors {
    const given = toCore(inputs);
    return fromCore(this.#call((core) => core.run(given)));
  }

  /** The gradient of the sum of the first output, for each float input and each weight. */
  grad(inputs: Tensors): Tensors {
    const given = toCore(inputs);
    return fromCore(this.#call((core) => core.grad(given)));
  }

  /**
   * Trains its weights on `data`: its inputs and `target`, each with a row for each example. Gives
   * the scores of each epoch.
   */
  train(data: Tensors, { onStep, ...options }: TrainOptions): Scores[] {
    const defaults = { optimizer: "adam", learningRate: 1e-3, epochs: 1, freeze: [], seed: 0 };
    const [given, thrown] = [toCore(data), [] as unknown[]];
    const stops = (progress: string): boolean => {
      try {
        return onStep?.(JSON.parse(progress)) === true;
      } catch (error) {
        thrown.push(error);
        return true;
      }
    };
    const epochs = this.#call((core) => core.train(given, toJson(defaults, options), stops));
    if (thrown.length) throw thrown[0];
    return JSON.parse(epochs);
  }

  /** The model in 8 bits. The `sample` has typical inputs, in a few hundred rows. */
  quantize(sample: Tensors): Model {
    const given = toCore(sample);
    return this.#call(
      (core) =>
        new Model(only(Files, core, "a GGUF model can't be quantized here").quantize(given)),
    );
  }

  /** The bytes of a file, with its weights as they are now. */
  save(format: "onnx" | "tflite" = this.format === "tflite" ? "tflite" : "onnx"): Uint8Array {
    return this.#call((core) =>
      only(Files, core, "a GGUF model can't be saved here").save(`${format}`),
    );
  }

  /**
   * The pieces of a language model's answer, each computed when it is asked for. A text is a user's
   * turn in the model's chat template, if it has one. A later call cancels this one.
   */
  generate(
    prompt: string | readonly Message[],
    options: GenerateOptions = {},
  ): IterableIterator<string> {
    const { raw, ...choice } = options;
    const given =
      typeof prompt === "string"
        ? { text: prompt, messages: raw ? undefined : [{ role: "user", content: prompt }] }
        : { messages: prompt };
    const defaults = { seed: Math.floor(Math.random() * 2 ** 53) };
    const text = ++this.#texts;
    this.#call((core) =>
      only(Language, core, "only a GGUF model generates text").prompt(
        JSON.stringify(given),
        toJson(defaults, choice),
      ),
    );
    return this.#pieces(text);
  }

  /** Gives its memory back now, and not when it is collected. */
  free(): void {
    if (this.#core) this.#call((core) => core.free());
    this.#core = undefined;
  }

  *#pieces(text: number): IterableIterator<string> {
    while (true) {
      if (text !== this.#texts) throw new SeafanError("Cancelled", "a later text took its place");
      const piece = this.#call((core) => (core as Language).piece());
      if (piece === undefined) return;
      if (piece) yield piece;
    }
  }

  #call<T>(call: (core: Core) => T): T {
    const core = this.#core;
    if (!core) throw new SeafanError("Argument", "the model has been freed");
    return guarded(() => call(core));
  }
}
