// Runs models in onnxruntime-web's WebAssembly build, for hosts.py.

const { existsSync, readFileSync } = require("node:fs");
const { basename } = require("node:path");
const { createInterface } = require("node:readline");
const ort = require("onnxruntime-web");

const ARRAYS = {
  bool: Uint8Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
};

function decoded({ type, shape, data }) {
  const { buffer } = new Uint8Array(Buffer.from(data, "base64"));
  return new ort.Tensor(type, new ARRAYS[type](buffer), shape);
}

function encoded({ type, dims, data }) {
  const bytes = Buffer.from(data.buffer, data.byteOffset, data.byteLength);
  return { type, shape: dims, data: bytes.toString("base64") };
}

/** As in a browser, the runtime opens no file itself. */
function load(path) {
  const files = [`${path}.data`].filter(existsSync);
  const externalData = files.map((file) => ({ path: basename(file), data: readFileSync(file) }));
  const options = { executionProviders: ["wasm"], logSeverityLevel: 4, externalData };
  return ort.InferenceSession.create(readFileSync(path), options);
}

async function run(session, tensors) {
  const feeds = Object.entries(tensors).map(([name, tensor]) => [name, decoded(tensor)]);
  const outputs = await session.run(Object.fromEntries(feeds));
  return session.outputNames.map((name) => encoded(outputs[name]));
}

async function serve() {
  let session;
  for await (const line of createInterface({ input: process.stdin })) {
    const [request, reply] = [JSON.parse(line), {}];
    try {
      if (request.load) {
        const previous = session;
        session = await load(request.load);
        await previous?.release();
      } else reply.outputs = await run(session, request.run);
    } catch (error) {
      reply.error = String(error);
    }
    console.log(JSON.stringify(reply));
  }
}

ort.env.wasm.numThreads = 1;
serve();
