// There is a module for ONNX and TFLite, and one for GGUF. Each is fetched when it is first needed.
import startFiles, { Core as Files } from "../core/files.js";
import startLanguage, { Core as Language } from "../core/language.js";
import { guarded, SeafanError } from "./error.js";

export { Files, Language };
export type Core = Files | Language;

function starter(
  url: URL,
  instantiate: typeof startFiles | typeof startLanguage,
): () => Promise<unknown> {
  let ready: Promise<unknown> | undefined;
  const start = async (): Promise<unknown> => {
    // Node.js doesn't fetch files.
    const module =
      url.protocol === "file:" ? await (await import("node:fs/promises")).readFile(url) : url;
    return instantiate({ module_or_path: module });
  };
  return () =>
    (ready ??= start().catch((cause) => {
      ready = undefined;
      throw new SeafanError("Io", `cannot start ${url}: ${cause}`, { cause });
    }));
}

const files = starter(new URL("../core/files_bg.wasm", import.meta.url), startFiles);
const language = starter(new URL("../core/language_bg.wasm", import.meta.url), startLanguage);

export async function open(bytes: Uint8Array): Promise<Core> {
  const isGguf = String.fromCharCode(...bytes.subarray(0, 4)) === "GGUF";
  await (isGguf ? language() : files());
  return guarded(() => (isGguf ? Language.loadGguf(bytes) : Files.load(bytes)));
}
