// Usage: writer.cjs HOST PASSWORD KEY OPTIONS
// Sets one bit after another through ioredis with those options, as JSON, and prints [bit, seconds, failure] for each.
const { setTimeout: sleep } = require("node:timers/promises");
const Redis = require("ioredis");

const [host, password, key, options] = process.argv.slice(2);
const client = new Redis({ host, password, ...JSON.parse(options) });
client.on("error", () => {});

(async () => {
  for (let bit = 0; ; bit++) {
    const failure = await client.setbit(key, bit, 1).then(() => null, String);
    console.log(JSON.stringify([bit, performance.now() / 1000, failure]));
    await sleep(10);
  }
})();
