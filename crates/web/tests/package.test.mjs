// The package as a user has it, in Node.js.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Model, SeafanError, zeros } from "seafan";
import { alphabet, linear, onnx } from "./files.mjs";

const W = [1, 2, 3, 4, 5, 6];
const floats = (shape, data) => ({ type: "float32", shape, data: Float32Array.from(data) });
const x = floats([2, 3], [1, 0, 0, 1, 1, 1]);
const y = floats([2, 2], [1, 2, 9, 12]);
const failure = (kind, message) => ({ name: "SeafanError", kind, message });

/** Rows in -1 to 1, and their products with W. */
function examples() {
  const data = Array.from({ length: 768 }, (_, at) => Math.sin(at * at));
  const sum = (row, column) =>
    [0, 1, 2].reduce((all, k) => all + data[3 * row + k] * W[2 * k + column], 0);
  const products = Array.from({ length: 512 }, (_, at) => sum(at >> 1, at & 1));
  return { x: floats([256, 3], data), target: floats([256, 2], products) };
}

const distance = (a, b) => Math.max(...a.data.map((own, at) => Math.abs(own - b.data[at])));

test("a model describes itself and runs, from any kind of bytes", async () => {
  const bytes = linear(W);
  for (const file of [
    bytes,
    bytes.buffer,
    new Blob([bytes]),
    Uint8Array.of(9, ...bytes).subarray(1),
  ]) {
    const model = await Model.load(file);
    assert.deepEqual(model.inputs, [{ name: "x", type: "float32", shape: ["batch", 3] }]);
    assert.deepEqual([model.format, model.weightCount], ["onnx", 6]);
    assert.deepEqual(model.run({ x }), { y });
    assert.deepEqual(
      model.run({ x: { ...x, shape: [1, 3], data: x.data.subarray(3) } }).y,
      floats([1, 2], [9, 12]),
    );
  }
});

test("each type crosses both ways", async () => {
  const codes = {
    float32: 1,
    uint8: 2,
    int8: 3,
    uint16: 4,
    int16: 5,
    int32: 6,
    int64: 7,
    bool: 9,
    float16: 10,
    float64: 11,
    uint32: 12,
    uint64: 13,
    bfloat16: 16,
  };
  for (const [type, code] of Object.entries(codes)) {
    const file = onnx({
      inputs: [["a", code, [2, 3]]],
      outputs: [["b", code, [3, 2]]],
      nodes: [["Transpose", ["a"], "b"]],
    });
    const [a, b] = [zeros(type, [2, 3]), zeros(type, [3, 2])];
    a.data[1] = b.data[2] = type.endsWith("int64") ? 2n ** 60n + 1n : 1;
    assert.deepEqual((await Model.load(file)).run({ a }), { b });
  }
});

test("gradients are those of the first output's sum", async () => {
  const want = { x: floats([2, 3], [3, 7, 11, 3, 7, 11]), w: floats([3, 2], [2, 2, 1, 1, 1, 1]) };
  assert.deepEqual((await Model.load(linear(W))).grad({ x }), want);
});

test("training finds the weights, and later runs and files have them", async () => {
  const model = await Model.load(linear([0, 0, 0, 0, 0, 0]));
  assert.equal(distance(model.run({ x }).y, y), 12);
  const epochs = model.train(examples(), {
    loss: "mse",
    optimizer: "sgd",
    learningRate: 0.5,
    epochs: 8,
  });
  assert.deepEqual(
    epochs.map((own) => own.epoch),
    [1, 2, 3, 4, 5, 6, 7, 8],
  );
  for (const own of [
    model,
    await Model.load(model.save()),
    await Model.load(model.save("tflite")),
  ]) {
    assert.ok(distance(own.run({ x }).y, y) < 1e-3);
  }
});

test("the observer of training can stop it, and its errors come out", async () => {
  const [model, seen] = [await Model.load(linear(W)), []];
  model.train(examples(), {
    loss: "mse",
    batchSize: 64,
    onStep: (own) => seen.push([own.step, own.steps]) === 2,
  });
  assert.deepEqual(seen, [
    [1, 4],
    [2, 4],
  ]);
  assert.throws(
    () => model.train(examples(), { loss: "mse", onStep: () => assert.fail("mine") }),
    /mine/,
  );
});

test("a quantized model is within a few steps of 8 bits", async () => {
  const { x, target } = examples();
  const small = (await Model.load(linear(W))).quantize({ x });
  const error = distance((await Model.load(small.save("tflite"))).run({ x }).y, target);
  assert.ok(error > 1e-3 && error < (3 * 24) / 255, `${error}`);
});

test("a language model continues texts and chats", async () => {
  const model = await Model.load(alphabet());
  const text = (...given) => [...model.generate(...given)].join("");
  assert.equal(text("a", { raw: true }), "bcdefg");
  assert.equal(text("a", { raw: true, maxTokens: 2 }), "bc");
  assert.equal(text("a", { raw: true, stop: ["ef"] }), "bcd");
  assert.equal(text("a"), "efg");
  assert.equal(text([{ role: "user", content: "b" }]), "efg");
  const drawn = (seed) => text("a", { temperature: 9, seed, maxTokens: 20 });
  assert.equal(drawn(1), drawn(1));
  assert.ok(new Set(Array.from({ length: 20 }, () => drawn(undefined))).size > 1);
  const first = model.generate("a");
  model.generate("b");
  assert.throws(() => first.next(), failure("Cancelled", /later text/));
  assert.throws(() => text("a", { temperature: Number.NaN }), failure("Argument", /NaN/));
});

test("mistakes are named, and leave the model usable", async () => {
  const model = await Model.load(linear(W));
  for (const [call, kind, message] of [
    [() => model.run({ z: x }), "Input", /`x` is missing/],
    [() => model.run({ x: floats([1, 2], [1, 2]) }), "Input", /batch, 3/],
    [() => model.run({ x: { ...x, shape: [3, 3] } }), "Input", /6 elements/],
    [() => model.run({ x: { ...x, shape: [-2, -3] } }), "Input", /list of sizes/],
    [() => model.run({ x: { ...x, data: new Int32Array(6) } }), "Input", /Float32Array/],
    [() => model.run({ x: x.data }), "Input", /needs a type/],
    [() => model.train(examples(), { loss: "mse", rate: 1 }), "Argument", /unknown field `rate`/],
    [() => model.train(examples(), { loss: "hinge" }), "Argument", /hinge/],
    [() => model.generate("a"), "Unsupported", /GGUF/],
    [() => model.save("pt"), "Argument", /`pt`/],
  ]) {
    assert.throws(call, failure(kind, message));
  }
  assert.deepEqual(model.run({ x }), { y });
  model.free();
  assert.throws(() => model.run({ x }), failure("Argument", /freed/));
  await assert.rejects(Model.load("model.onnx"), SeafanError);
  await assert.rejects(
    Model.load(linear(W).slice(0, 40)),
    failure("BadFile", /cannot read the model/),
  );
  await assert.rejects(Model.load(alphabet().slice(0, -9)), failure("BadFile", /truncated/));
});

test("what 32-bit memory can't hold is an error", async () => {
  await assert.rejects(Model.load(new Uint8Array(2 ** 31)), failure("Memory", /too large/));
  const file = onnx({
    inputs: [
      ["a", 1, [1]],
      ["shape", 7, [2]],
    ],
    outputs: [["b", 1, ["rows", "columns"]]],
    nodes: [["Expand", ["a", "shape"], "b"]],
  });
  const model = await Model.load(file);
  const run = (...sizes) =>
    model.run({
      a: floats([1], [7]),
      shape: { type: "int64", shape: [2], data: BigInt64Array.from(sizes, BigInt) },
    });
  for (const sizes of [
    [2 ** 15, 2 ** 14],
    [2 ** 16, 2 ** 16],
    [2 ** 32 + 1, 1],
  ]) {
    assert.throws(
      () => run(...sizes),
      (error) => error.kind !== "Internal" && /memory|overflows/.test(error.message),
    );
  }
  assert.deepEqual(run(1, 2).b, floats([1, 2], [7, 7]));
});
