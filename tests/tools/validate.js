// Prints the issues that Khronos's gltf-validator finds in each file, as a JSON list.
const { readFileSync } = require("fs");
const { validateBytes } = require("gltf-validator");

const reports = process.argv.slice(2).map((path) => validateBytes(new Uint8Array(readFileSync(path))));
Promise.all(reports).then((results) => console.log(JSON.stringify(results.map((report) => report.issues))));
