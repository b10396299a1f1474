// Usage: counter.cjs CLIENT HOST PASSWORD
// A counting client of a cluster, with its library's defaults. test_cluster.py describes what it prints.
const assert = require("node:assert");
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, Worker } = require("bullmq");
const { Cluster } = require("ioredis");
const { createCluster } = require("redis");

const [name, host, password] = process.argv.slice(2);
const quiet = (client) => client.on("error", () => {});
const ioredis = () => quiet(new Cluster([{ host, port: 6379 }], { redisOptions: { password } }));

const counters = {
  async ioredis() {
    const client = ioredis();
    return (index) => client.incr(`${name}:${index}`);
  },
  async "node-redis"() {
    const client = quiet(createCluster({ rootNodes: [{ url: `redis://${host}:6379` }], defaults: { password } }));
    await client.connect();
    return (index) => client.incr(`${name}:${index}`);
  },
  // A job goes to a worker that is blocked on its queue, and counts there.
  async bullmq() {
    const [connection, finished] = [ioredis(), new Map()];
    const queues = ["{a}", "{b}", "{c}", "{d}"].map((queue) => {
      const work = async ({ data }) => finished.get(data)(await connection.incr(`${name}:${data}`));
      quiet(new Worker(queue, work, { connection }));
      return quiet(new Queue(queue, { connection }));
    });
    return (index) =>
      new Promise((resolve, reject) => {
        finished.set(index, resolve);
        queues[index % queues.length].add("count", index, { removeOnComplete: true }).catch(reject);
      });
  },
};

(async () => {
  const count = await counters[name]();
  for (let round = 1; ; round++) {
    for (let index = 1; index <= (name === "bullmq" ? 4 : 50); index++) {
      assert.equal(await count(index), round);
      await sleep(name === "bullmq" ? 50 : 5);
    }
    console.log(round);
  }
})();
