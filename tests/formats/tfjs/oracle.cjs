// What TensorFlow.js makes of packed files. Reads a JSON list of jobs, and prints one result for each:
// {path} gives every weight, and {path, inputs, outputs?} the model's prediction.
const fs = require("fs");
const path = require("path");
const tf = require("@tensorflow/tfjs");

function plain(tensor) {
  return { dtype: tensor.dtype, shape: tensor.shape, values: Array.from(tensor.dataSync()) };
}

async function run(job) {
  const document = JSON.parse(fs.readFileSync(job.path, "utf8"));
  const manifest = document.weightsManifest ?? document;
  const shards = manifest.flatMap((group) => group.paths);
  const joined = Buffer.concat(shards.map((name) => fs.readFileSync(path.join(path.dirname(job.path), name))));
  const weightData = new Uint8Array(joined).buffer;
  const weightSpecs = manifest.flatMap((group) => group.weights);
  if (!job.inputs) {
    const weights = Object.entries(tf.io.decodeWeights(weightData, weightSpecs));
    return Object.fromEntries(weights.map(([name, tensor]) => [name, plain(tensor)]));
  }
  const handler = { load: async () => ({ ...document, weightSpecs, weightData }) };
  const inputs = Object.fromEntries(Object.entries(job.inputs).map(([name, x]) => [name, tf.tensor(x)]));
  if (document.format === "layers-model") {
    return plain((await tf.loadLayersModel(handler)).predict(Object.values(inputs)));
  }
  return plain(await (await tf.loadGraphModel(handler)).executeAsync(inputs, job.outputs));
}

async function main() {
  await tf.setBackend("cpu");
  const results = [];
  for (const job of JSON.parse(fs.readFileSync(0, "utf8"))) results.push(await run(job));
  process.stdout.write(JSON.stringify(results));
}

main();
