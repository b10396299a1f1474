// Counts on whichever server the Sentinels name, and prints each value with the number of replicas that have it.
// Arguments: the group's name, then the Sentinels' ports.
import { setTimeout } from "node:timers/promises";
import { Redis } from "ioredis";

const [name, ...ports] = process.argv.slice(2);
const sentinels = ports.map((port) => ({ host: "127.0.0.1", port: Number(port) }));
const reconnectOnError = (error) => error.message.startsWith("READONLY");
const client = new Redis({ name, sentinels, failoverDetector: true, commandTimeout: 1000, reconnectOnError });
client.on("error", () => {});

for (;;) {
  try {
    const [[, value], [, replicas]] = await client.pipeline().incr("ioredis").wait(2, 50).exec();
    if (value) console.log(`${value} ${replicas ?? 0}`);
  } catch {
    // The next attempt finds the new primary.
  }
  await setTimeout(20);
}
