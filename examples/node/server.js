// Keeps notes as files, and signs them.
const { createHmac } = require("node:crypto");
const { readFile, writeFile } = require("node:fs/promises");
const { tmpdir } = require("node:os");
const { join } = require("node:path");
const express = require("express");

const signingKey = process.env.SIGNING_KEY;
if (!signingKey) {
  throw new Error("set SIGNING_KEY");
}

/** @param {string} id */
const notePath = (id) => join(tmpdir(), `note-${Number(id)}`);

const app = express();

app.get("/ready", (_request, response) => {
  response.sendStatus(200);
});

app.put("/notes/:id", express.text({ type: () => true }), (request, response, next) => {
  writeFile(notePath(request.params.id), request.body).then(() => response.sendStatus(200), next);
});

app.get("/notes/:id", (request, response, next) => {
  readFile(notePath(request.params.id), "utf8").then((text) => {
    const signature = createHmac("sha256", signingKey).update(text).digest("hex");
    response.json({ text, signature });
  }, next);
});

const server = app.listen(8080);
process.on("SIGTERM", () => server.close());
