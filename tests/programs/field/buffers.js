// 400 requests a second, each with a Buffer. field.h describes the arguments and the truth.
//
//     leak      about one Buffer in ten is kept
//     healthy   only the newest of those are
const [seed, variant] = process.argv.slice(2);
const PER_SECOND = 400;
const MAX_SECONDS = 900;

let state = Number(seed);
function between(low, high) {
  state = (Math.imul(state ^ (state >>> 15), 0x2c1b3c6d) + 0x9e3779b9) >>> 0;
  return low + Math.floor((state / 2 ** 32) * (high - low + 1));
}

const bodySize = between(12000, 24000);
const keepGap = between(8, 12);
const kept = [];
let requests = 0;
let leakedBytes = 0;

function handleRequest() {
  const body = Buffer.alloc(bodySize, requests % 251 + 1);
  const reply = JSON.stringify({ id: requests++, head: body.toString("hex", 0, 64) });
  if (between(1, keepGap) > 1) return JSON.parse(reply);
  kept.push(body);
  if (variant !== "healthy") leakedBytes += bodySize;
  else if (kept.length > 50) kept.shift();
}

while (requests < 60 * PER_SECOND) handleRequest();

let last = performance.now();
let due = 0;
setInterval(() => {
  const now = performance.now();
  due += PER_SECOND * Math.min((now - last) / 1000, 0.1);
  last = now;
  for (; due >= 1; due--) handleRequest();
}, 5);
setTimeout(process.exit, 1000 * MAX_SECONDS);

const site = "ArrayBuffer";
require("readline")
  .createInterface({ input: process.stdin })
  .on("line", () => console.log(JSON.stringify({ requests, leaked_bytes: leakedBytes, site })))
  .on("close", () => process.exit());
console.log("ready");
