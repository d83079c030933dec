// Answers each connection with trace IDs. They are all zero unless OpenTelemetry's agent has run before it.
import { createRequire } from "node:module";
import { createServer } from "node:net";

const PORT = 9000;
const COUNT = 1000;

const tracer = createRequire("/agent/")("@opentelemetry/api").trace.getTracer("test");
const newTraceID = () => tracer.startSpan("test").spanContext().traceId;

// V8 seeds its generator at the first use.
newTraceID();
const server = createServer((socket) => {
  socket.end(JSON.stringify({ "trace IDs": Array.from({ length: COUNT }, newTraceID) }));
});
server.listen(PORT, () => console.log("ready"));
