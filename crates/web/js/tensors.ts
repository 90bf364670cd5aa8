import { SeafanError } from "./error.js";

/** Each type's name in the module, and the array that holds it. 16-bit floats are held as bits. */
const TYPES = {
  bool: ["bool", Uint8Array],
  uint8: ["u8", Uint8Array],
  uint16: ["u16", Uint16Array],
  uint32: ["u32", Uint32Array],
  uint64: ["u64", BigUint64Array],
  int8: ["i8", Int8Array],
  int16: ["i16", Int16Array],
  int32: ["i32", Int32Array],
  int64: ["i64", BigInt64Array],
  float16: ["f16", Uint16Array],
  bfloat16: ["bf16", Uint16Array],
  float32: ["f32", Float32Array],
  float64: ["f64", Float64Array],
} as const;

/** The type of a tensor's elements. */
export type Type = keyof typeof TYPES;

/** Elements in row-major order. Its `type` tells which array `data` is. */
export type Tensor = {
  [T in Type]: { type: T; shape: readonly number[]; data: (typeof TYPES)[T][1]["prototype"] };
}[Type];

/** Tensors by name. */
export type Tensors = Record<string, Tensor>;

/** A tensor as the module gives it. */
type Given = [name: string, dtype: string, shape: number[], bytes: Uint8Array<ArrayBuffer>];

const product = (shape: readonly number[]): number => shape.reduce((a, b) => a * b, 1);

/** A tensor of zeros, to fill. */
export function zeros(type: Type, shape: readonly number[]): Tensor {
  return { type, shape, data: new TYPES[type][1](product(shape)) } as Tensor;
}

export function typeOf(dtype: string): Type {
  return (Object.keys(TYPES) as Type[]).find((type) => TYPES[type][0] === dtype) as Type;
}

/** Checks what TypeScript can't, and what JavaScript doesn't. */
export function toCore(tensors: Tensors): Named[] {
  return Object.entries(tensors ?? {}).map(([name, tensor]) => {
    const ensure = (holds: boolean, problem: () => string): void => {
      if (!holds) throw new SeafanError("Input", `\`${name}\` ${problem()}`);
    };
    const { type, shape, data } = tensor ?? {};
    ensure(
      Object.hasOwn(TYPES, type),
      () => `needs a type, one of ${Object.keys(TYPES).join(", ")}`,
    );
    const [dtype, array] = TYPES[type];
    // By name, since an array from another frame is no instance of this one's class.
    const held = data?.[Symbol.toStringTag]?.replace("Clamped", "");
    ensure(held === array.name, () => `is ${type}, so its data must be a ${array.name}`);
    const isSize = (size: number): boolean => size === size >>> 0;
    ensure(Array.isArray(shape) && shape.every(isSize), () => "needs a shape: a list of sizes");
    ensure(
      product(shape) === data.length,
      () => `has ${data.length} elements, and its shape [${shape}] needs ${product(shape)}`,
    );
    return {
      name,
      dtype,
      shape,
      bytes: new Uint8Array(data.buffer, data.byteOffset, data.byteLength),
    };
  });
}

export function fromCore(all: Given[]): Tensors {
  const entries = all.map(([name, dtype, shape, bytes]) => {
    const type = typeOf(dtype);
    const array: new (buffer: ArrayBuffer) => Tensor["data"] = TYPES[type][1];
    return [name, { type, shape, data: new array(bytes.buffer) }];
  });
  return Object.fromEntries(entries);
}

type Named = { name: string; dtype: string; shape: readonly number[]; bytes: Uint8Array };
