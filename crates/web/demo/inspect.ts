// Shows a model's inputs and outputs, and times it.
import type { Port } from "../dist/index.js";
import { byId, element, onFile, report, startWorker } from "./page.js";

const call = startWorker();
let fields = new Map<string, HTMLInputElement>();

const row =
  (role: string) =>
  ({ name, type, shape }: Port): HTMLElement =>
    element(
      "tr",
      ...[role, name, type ?? "any", shape ? `[${shape.join(", ")}]` : "any"].map((text) =>
        element("td", text),
      ),
    );

onFile("model-file", (file) =>
  report("model-status", "Reading…", async () => {
    byId("model").hidden = true;
    const { format, inputs, outputs, weightCount } = await call("open", file);
    const free = inputs
      .flatMap(({ shape }) => shape ?? [])
      .filter((own) => typeof own === "string");
    const field = () =>
      Object.assign(element("input"), { type: "number", min: "1", value: "1", required: true });
    fields = new Map(free.map((name) => [name, field()]));
    byId("model-name").textContent = file.name;
    byId("ports").replaceChildren(...inputs.map(row("Input")), ...outputs.map(row("Output")));
    byId("sizes").replaceChildren(...[...fields].map((pair) => element("label", ...pair)));
    byId("model").hidden = false;
    return `${format.toUpperCase()}, with ${weightCount.toLocaleString("en")} weights`;
  }),
);

byId("model").onsubmit = (event) => {
  event.preventDefault();
  report("model-status", "Timing…", async () => {
    const sizes = new Map([...fields].map(([name, field]) => [name, field.valueAsNumber]));
    const { first, median, runs } = await call("time", sizes);
    return `${median.toFixed(1)} ms in the median of ${runs} runs. The first, which compiles it, took ${first.toFixed(0)} ms.`;
  });
};
