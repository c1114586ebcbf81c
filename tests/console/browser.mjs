// Opens Chromium, and runs each line of standard input as JavaScript that has `page`, `click`, `see` and `shot`.
// Usage: browser.mjs PLAYWRIGHT CHROMIUM. It prints `done` after each line, and ends at the first that fails.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { chromium } = createRequire(import.meta.url)(process.argv[2]);
const browser = await chromium.launch({ executablePath: process.argv[3], args: ["--disable-gpu"] });
const page = await browser.newPage({ viewport: { width: 1180, height: 800 } });
page.setDefaultTimeout(50_000);

const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
page.on("request", (request) => request.url().startsWith("http://127.0.0.1:") || faults.push(request.url()));

const tools = {
  page,
  assert,
  click: (name) => page.getByRole("button", { name, exact: true }).first().click(),
  see: (selector, hasText) => page.locator(selector, { hasText }).first().waitFor(),
  open: (hasText) => page.locator(".call > summary", { hasText }).first().click(),
  shot: async (name) => {
    if (!process.env.SCREENSHOTS) return;
    await page.waitForTimeout(1000);
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
  },
};
const AsyncFunction = (async () => {}).constructor;
try {
  for await (const line of createInterface({ input: process.stdin })) {
    await new AsyncFunction(...Object.keys(tools), line)(...Object.values(tools));
    assert.deepEqual(faults, []);
    console.log("done");
  }
} catch (error) {
  console.log(error, faults, await page.innerText("body"));
}
await browser.close();
process.exit();
