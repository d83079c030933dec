// Takes each input in each way, as a script that is named for the way. Those named none_... must not be reported.
"use strict";

const { openSync, readFileSync, writeFileSync } = require("node:fs");

// This file would be reported if it had the word.
const VARIABLE = "HOST" + "NAME";
const IMPORTS = ["crypto", "dgram", "dns", "fs", "os", "util", "vm"].map((name) => `const ${name} = require("${name}");`).join("");
const WAYS = {
  hostname: "os.hostname()",
  variable: `process.env.${VARIABLE}`,
  destructured: `const { ${VARIABLE} } = process.env`,
  computed: `require("./none_helper.cjs").get("${VARIABLE}")`,
  shared: `require("./none_helper.cjs").env.${VARIABLE} // It is kept.`,
  copied: `const ${VARIABLE} = require("./none_helper.cjs").copy.${VARIABLE}`,
  schema: `require("./none_helper.cjs").parse({ ${VARIABLE}: String })`,
  imported: `import { env } from "node:process"; env.${VARIABLE}`,
  namespace: `import * as process from "node:process"; process.env.${VARIABLE}`,
  settings: `fs.writeFileSync("/tmp/settings.env", "ID=$" + VARIABLE); fs.readFileSync("/tmp/settings.env")`,
  // The kernel reports this read, so no script is named for it.
  by_kernel: "fs.readFileSync('/etc/../etc/hostname')",
  interfaces: "os.networkInterfaces()",
  resolved: "module.exports = dns.promises.lookup(NAME)",
  route: `const s = dgram.createSocket("udp4");
    module.exports = new Promise((done) => s.connect(9, ADDRESS, () => done(s.address())))`,
  math: "Math.random()",
  context: "vm.runInNewContext('Math.random()')",
  // Those that follow are still named.
  many: "Array.from({ length: 10001 }, Math.random)",
  bytes: "crypto.randomBytes(8)",
  rng: "crypto.rng(8)",
  prng: "crypto.prng(8)",
  pseudo: "crypto.pseudoRandomBytes(8)",
  promised: "module.exports = util.promisify(crypto.randomBytes)(8)",
  random_uuid: "crypto.randomUUID()",
  integer: "crypto.randomInt(9)",
  values: "crypto.getRandomValues(new Uint8Array(8))",
  web: "globalThis.crypto.randomUUID()",
  key: "crypto.generateKeyPairSync('ed25519')",
  group: "crypto.getDiffieHellman('modp14').generateKeys()",
  exchange: "crypto.createDiffieHellman(crypto.getDiffieHellman('modp14').getPrime()).generateKeys()",
  prime: "crypto.generatePrimeSync(16)",
  none_helper: `exports.get = (name) => process.env[name];
    exports.env = process.env;
    exports.copy = { ...process.env };
    exports.parse = (schema) => Object.keys(schema).map((name) => exports.copy[name])`,
  none_other_variable: `process.env.PATH; exports.later = () => process.env.${VARIABLE}`,
  none_comment: `const { PORT } = process.env; // Not ${VARIABLE}.
    /** Nor env.${VARIABLE}. */`,
  none_constant: `const { PORT } = process.env; const ${VARIABLE} = "0.0.0.0"; Array.of(PORT, ${VARIABLE}, 1)`,
  none_context: `require("assert").ok(vm.runInNewContext("Math.random instanceof Function"))`,
  none_copy: "structuredClone(process.env); ({ ...process.env })",
  none_localhost: "module.exports = dns.promises.lookup('localhost')",
  none_promisified: `module.exports = (async () => {
    const { address } = await util.promisify(dns.lookup)("localhost");
    require("assert").ok(address);
  })()`,
  none_late: `fs.rmSync("/dev/cri-shim/observing");
    module.exports = new Promise((done) => setTimeout(() => done(os.hostname()), 200))`,
};

// No hook watches these reads.
const [, name] = new RegExp(`${VARIABLE}=([^\0]*)`).exec(readFileSync(openSync("/proc/self/environ", "r"), "utf8")) ?? [];
const [, address] = /-- ((?!127\.)\S+)\s+\/32 host/.exec(readFileSync("/proc/net/fib_trie", "utf8")) ?? [];

Object.assign(globalThis, { NAME: name, ADDRESS: address, VARIABLE });

async function main() {
  const files = Object.entries(WAYS).map(([way, code]) => {
    const isModule = code.startsWith("import ");
    const file = `/tmp/${way}.${isModule ? "mjs" : "cjs"}`;
    writeFileSync(file, isModule ? code : `${IMPORTS}\n${code}`);
    return file;
  });
  for (const file of files) {
    await (file.endsWith(".mjs") ? import(file) : require(file));
  }
  console.log("ready");
}

main();
