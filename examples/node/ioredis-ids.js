// Get IDs with ioredis. Usage: node ioredis-ids.js HOST:PORT
import { Redis } from "ioredis";

const leafd = new Redis(process.argv[2], { password: process.env.LEAFD_PASSWORD });

console.log("incr", await leafd.incr("order"));
console.log("next", await leafd.call("NEXTID", "order"));
// A string. Keep it so, or use BigInt: Number would round it.
console.log("snowflake", await leafd.call("SNOWID"));

const pipeline = leafd.pipeline();
for (let i = 0; i < 10; i++) pipeline.call("MNEXTID", "order", 1000);
for (const [error, batch] of (await pipeline.exec()) ?? []) {
  if (error) throw error;
  console.log("bulk", /** @type {(number | string)[]} */ (batch).join(" "));
}
await leafd.quit();
