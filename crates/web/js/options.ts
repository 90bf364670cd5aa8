/** How a model has done in an epoch, or in as much of it as there has been. */
export interface Scores {
  /** From 1. */
  epoch: number;
  loss: number;
  /** With cross-entropy, the share of the labels that were the likeliest class. */
  accuracy?: number;
}

export interface Progress extends Scores {
  /** The number of the batch in its epoch, from 1. */
  step: number;
  steps: number;
}

export interface TrainOptions {
  /** Compares the first output with the data's `target`, which for cross-entropy holds labels. */
  loss: "cross-entropy" | "mse";
  /** Adam by default. */
  optimizer?: "adam" | "adamw" | "sgd";
  /** 0.001 by default. */
  learningRate?: number;
  /** 1 by default. */
  epochs?: number;
  /** 32 by default, or the file's if that can't be changed. */
  batchSize?: number;
  /** Weights to leave alone, by name. `*` stands for any text. */
  freeze?: readonly string[];
  /** Decides the order of the examples. 0 by default. */
  seed?: number;
  /** Called after each step. Training ends there if it returns `true`. */
  onStep?: (progress: Progress) => unknown;
}

/** One turn of a chat. */
export interface Message {
  role: "system" | "user" | "assistant" | (string & {});
  content: string;
}

/** The model's own settings are the defaults. Where it has none, the likeliest token is taken. */
export interface GenerateOptions {
  /** Continues the text as it is, with no chat template. */
  raw?: boolean;
  maxTokens?: number;
  /** Divides the logits. At 0 the likeliest token is taken. */
  temperature?: number;
  topK?: number;
  topP?: number;
  minP?: number;
  repetitionPenalty?: number;
  /** The text ends before any of these. */
  stop?: readonly string[];
  /** Makes the draws the same each time. */
  seed?: number;
}

/** Options over their defaults. JSON would turn NaN into `null`, and so into no option at all. */
export function toJson(defaults: object, options: object): string {
  const given = Object.entries(options).filter(([, value]) => value !== undefined);
  return JSON.stringify({ ...defaults, ...Object.fromEntries(given) }, (_, value) =>
    typeof value === "number" && !Number.isFinite(value) ? `${value}` : value,
  );
}
