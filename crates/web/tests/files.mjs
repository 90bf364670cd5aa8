// Small model files, written from their formats' specifications.
const varint = (n) => (n < 128 ? [n] : [128 | (n % 128), ...varint(Math.floor(n / 128))]);
const bytesOf = (array) => [...new Uint8Array(array.buffer)];
const utf8 = (text) => bytesOf(new TextEncoder().encode(text));

/** A field of a protocol buffer: a number, a text, or a list of fields or bytes. */
function field(number, value) {
  if (typeof value === "number") return [...varint(number << 3), ...varint(value)];
  const bytes = typeof value === "string" ? utf8(value) : value.flat();
  return [...varint((number << 3) | 2), ...varint(bytes.length), ...bytes];
}

/** Ports are `[name, code of the type, shape]`, nodes `[operator, inputs, output]`, and weights `[name, shape, floats]`. */
export function onnx({ inputs, outputs, nodes, weights = [] }) {
  const size = (own) => field(1, [field(typeof own === "string" ? 2 : 1, own)]);
  const port = ([name, code, shape]) => [
    field(1, name),
    field(2, [field(1, [field(1, code), field(2, shape.map(size))])]),
  ];
  const graph = [
    ...nodes.map(([type, reads, name]) =>
      field(1, [...reads.map((own) => field(1, own)), field(2, name), field(4, type)]),
    ),
    ...weights.map(([name, shape, data]) =>
      field(5, [
        ...shape.map((own) => field(1, own)),
        field(2, 1),
        field(8, name),
        field(9, bytesOf(Float32Array.from(data))),
      ]),
    ),
    ...inputs.map((own) => field(11, port(own))),
    ...outputs.map((own) => field(12, port(own))),
  ];
  return Uint8Array.from([field(1, 10), field(7, graph), field(8, [field(2, 21)])].flat());
}

/** `y = x w`, for rows of three. */
export const linear = (w, name = "x") =>
  onnx({
    inputs: [[name, 1, ["batch", 3]]],
    outputs: [["y", 1, ["batch", 2]]],
    nodes: [["MatMul", [name, "w"], "y"]],
    weights: [["w", [3, 2], w]],
  });

/** A Llama whose layer adds nothing, and whose head turns each of `a` to `g` into the next. After `g` it ends. */
export function alphabet() {
  const [word, long] = [
    (n) => bytesOf(Uint32Array.of(n)),
    (n) => bytesOf(BigUint64Array.of(BigInt(n))),
  ];
  const text = (own) => [...long(utf8(own).length), ...utf8(own)];
  const value = (own) => {
    if (Array.isArray(own)) return [word(9), word(8), long(own.length), ...own.map(text)].flat();
    if (typeof own === "string") return [...word(8), ...text(own)];
    return Number.isInteger(own)
      ? [...word(4), ...word(own)]
      : [...word(6), ...bytesOf(Float32Array.of(own))];
  };
  const keys = Object.entries({
    "general.architecture": "llama",
    "llama.embedding_length": 8,
    "llama.feed_forward_length": 8,
    "llama.attention.head_count": 1,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
    "llama.block_count": 1,
    "llama.context_length": 64,
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "gpt-2",
    "tokenizer.ggml.tokens": [..."abcdefgh"],
    "tokenizer.ggml.merges": [],
    "tokenizer.ggml.eos_token_id": 7,
    "tokenizer.chat_template":
      "{{ messages[0].content }}{% if strftime_now('%Y') | int > 2000 %}d{% endif %}",
  });
  const matrix = (shift) => Array.from({ length: 64 }, (_, at) => +(at >> 3 === (at % 8) + shift));
  const tensors = [
    ["token_embd", matrix(0)],
    ["output", matrix(1)],
    ...["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"].map((name) => [name, Array(8).fill(1)]),
    ..."attn_q attn_k attn_v attn_output ffn_gate ffn_up ffn_down"
      .split(" ")
      .map((name) => [`blk.0.${name}`, matrix(8)]),
  ];
  const [header, body] = [[utf8("GGUF"), word(3), long(tensors.length), long(keys.length)], []];
  for (const [key, own] of keys) header.push(text(key), value(own));
  for (const [name, data] of tensors) {
    const shape = data.length === 8 ? [8] : [8, 8];
    header.push(
      text(`${name}.weight`),
      word(shape.length),
      ...shape.map(long),
      word(0),
      long(body.length),
    );
    body.push(...bytesOf(Float32Array.from(data)));
  }
  return Uint8Array.from([...header.flat(), ...Array(-header.flat().length & 31).fill(0), ...body]);
}
