// Runs a program for `wasm32-wasip1`, as Cargo's runner. It sees no files.
import { readFileSync } from "node:fs";
import { WASI } from "node:wasi";

const args = process.argv.slice(2);
// A panic aborts, so output that a test's harness had captured would be lost.
const env = { ...process.env, RUST_TEST_NOCAPTURE: "1" };
const wasi = new WASI({ version: "preview1", args, env, returnOnExit: true });
const imports = { wasi_snapshot_preview1: wasi.wasiImport };
const { instance } = await WebAssembly.instantiate(readFileSync(args[0]), imports);
process.exitCode = wasi.start(instance);
