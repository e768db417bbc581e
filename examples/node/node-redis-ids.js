// Get IDs with node-redis. Usage: node node-redis-ids.js HOST:PORT
import { createClient } from "redis";

const leafd = await createClient({ url: `redis://${process.argv[2]}`, password: process.env.LEAFD_PASSWORD }).connect();

console.log("incr", await leafd.incr("order"));
console.log("next", await leafd.sendCommand(["NEXTID", "order"]));
// A string. Keep it so, or use BigInt: Number would round it.
console.log("snowflake", await leafd.sendCommand(["SNOWID"]));

// Commands sent in one tick go out as one pipeline.
/** @type {Promise<(number | string)[]>[]} */
const batches = Array.from({ length: 10 }, () => leafd.sendCommand(["MNEXTID", "order", "1000"]));
for (const batch of await Promise.all(batches)) console.log("bulk", batch.join(" "));
await leafd.close();
