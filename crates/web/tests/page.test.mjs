// The demo page, in headless Chromium.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { after, before, test } from "node:test";
import { chromium } from "playwright-core";
import { linear } from "./files.mjs";

let server, browser, page;
const errors = [];

before(async () => {
  const serve = ["-u", "-m", "http.server", "--bind", "127.0.0.1", "--directory", "site", "0"];
  server = spawn("python3", serve, { stdio: ["ignore", "pipe", "ignore"] });
  const [, port] = /port (\d+)/.exec(await once(server.stdout, "data"));
  const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  browser = await chromium.launch({ executablePath });
  page = await browser.newPage();
  page.setDefaultTimeout(300_000);
  page.on("pageerror", (error) => errors.push(error));
  await page.goto(`http://127.0.0.1:${port}/`);
});

after(async () => {
  await browser?.close();
  server.kill();
  assert.deepEqual(errors, []);
});

const give = (id, name, bytes) =>
  page.setInputFiles(id, {
    name,
    mimeType: "application/octet-stream",
    buffer: Buffer.from(bytes),
  });

/** The text of a status, once it is no longer under way. */
const outcome = (id) =>
  page
    .locator(id)
    .filter({ hasText: /^(?!Step).*[^…]$/s })
    .textContent();

test("a model's names are shown as text, and it is timed", async () => {
  const name = "<img src=x onerror=alert(1)>";
  await give("#model-file", name, linear([1, 2, 3, 4, 5, 6], name));
  assert.equal(await outcome("#model-status"), "ONNX, with 6 weights");
  const cells = ["Input", name, "float32", "[batch, 3]", "Output", "y", "float32", "[batch, 2]"];
  assert.deepEqual(await page.locator("td").allTextContents(), cells);
  assert.equal(await page.textContent("#model-name"), name);
  assert.equal(await page.locator("img").count(), 0);
  await page.getByLabel("batch").fill("100");
  await page.click("#time");
  assert.match(await outcome("#model-status"), /ms in the median/);
});

test("a dropped file that is no model gets a message", async () => {
  const dataTransfer = await page.evaluateHandle(() => {
    const own = new DataTransfer();
    own.items.add(new File(["<!DOCTYPE html>"], "model.onnx"));
    return own;
  });
  await page.dispatchEvent("#inspect", "drop", { dataTransfer });
  assert.match(await outcome("#model-status"), /cannot read the model/);
  assert.ok(await page.isHidden("#model"));
});

test("the network learns while the page stays alive, and then knows clothes", async () => {
  await page.click("#train");
  // The page paints a step while the worker is still training.
  await page.getByText(/^Step \d+ of 157/).waitFor();
  assert.ok(Number.parseFloat(await outcome("#train-status")) > 70);
  const heights = (await page.getAttribute("#curve", "points"))
    .split(" ")
    .map((own) => 200 - own.split(",")[1]);
  assert.equal(heights.length, 157);
  assert.ok(Math.max(...heights.slice(-10)) < heights[0] / 1.5);

  // The data set labels its third test picture as trousers.
  await page.getByLabel("Picture 3").click();
  assert.match(await outcome("#guess"), /^Trousers/);
  const darkOnWhite = await page.evaluate(async () => {
    const context = new OffscreenCanvas(280, 280).getContext("2d");
    context.filter = "invert(1)";
    context.drawImage(document.querySelectorAll("#samples canvas")[9], 0, 0, 280, 280);
    return [...new Uint8Array(await (await context.canvas.convertToBlob()).arrayBuffer())];
  });
  await give("#picture-file", "shoe.png", darkOnWhite);
  assert.match(await outcome("#guess"), /^Sneaker/);
});
