// Plays a GLB's animations with three.js in headless Chromium, and prints the bones' world positions as JSON.
// Usage: BROWSER GLB IMAGE FIRST SECOND. The last two name animations to blend, which IMAGE shows.
const { dirname, join } = require("node:path");
const { chromium } = require("playwright-core");

const [executablePath, modelPath, imagePath, ...blendedNames] = process.argv.slice(2);
const THREE_DIRECTORY = dirname(dirname(require.resolve("three")));
const PAGE = `<script type="importmap">{"imports": {"three": "/build/three.module.js"}}</script><body style="margin: 0">`;

// Runs in the page.
async function playAnimations(blendedNames) {
  const THREE = await import("three");
  const { GLTFLoader } = await import("/examples/jsm/loaders/GLTFLoader.js");
  const { scene, animations } = await new GLTFLoader().loadAsync("/model.glb");
  const bones = [];
  scene.traverse((node) => {
    node.frustumCulled = false;
    if (node.isBone) bones.push(node);
  });
  const mixer = new THREE.AnimationMixer(scene);

  // Blends `clips` with equal weights, at the same fraction `phase` of their durations.
  function samplePose(clips, phase) {
    mixer.stopAllAction();
    for (const clip of clips) {
      const action = mixer.clipAction(clip).setLoop(THREE.LoopOnce).setEffectiveWeight(1 / clips.length).play();
      action.time = phase * clip.duration;
      action.paused = true;
    }
    mixer.update(0);
    scene.updateMatrixWorld(true);
    return bones.map((bone) => bone.getWorldPosition(new THREE.Vector3()).toArray());
  }

  function samplePoses(clips, count) {
    return Array.from({ length: count }, (_, index) => samplePose(clips, index / (count - 1)));
  }

  const clips = animations.map((clip) => {
    const keyCount = Math.max(...clip.tracks.map((track) => track.times.length));
    return [clip.name, samplePoses([clip], keyCount)];
  });
  const blendedClips = blendedNames.map((name) => THREE.AnimationClip.findByName(animations, name));

  const [size, viewCount] = [160, 6];
  const renderer = new THREE.WebGLRenderer({ alpha: true, preserveDrawingBuffer: true });
  renderer.setSize(size * viewCount, size);
  renderer.setScissorTest(true);
  document.body.append(renderer.domElement);
  scene.add(new THREE.HemisphereLight(0xffffff, 0x303040, 2));
  const camera = new THREE.PerspectiveCamera(30);
  for (let index = 0; index < viewCount; index++) {
    const [x, , z] = samplePose(blendedClips, index / viewCount)[0];
    camera.position.set(x - 4, 0.9, z);
    camera.lookAt(x, 0.9, z);
    renderer.setViewport(index * size, 0, size, size);
    renderer.setScissor(index * size, 0, size, size);
    renderer.render(scene, camera);
  }
  const context = renderer.getContext();
  const pixels = new Uint8Array(4 * size * size * viewCount);
  context.readPixels(0, 0, size * viewCount, size, context.RGBA, context.UNSIGNED_BYTE, pixels);
  return JSON.stringify({
    boneNames: bones.map((bone) => bone.name),
    clips: Object.fromEntries(clips),
    blend: samplePoses(blendedClips, 31),
    coveredPixelRatio: pixels.filter((value, index) => index % 4 === 3 && value > 0).length / (pixels.length / 4),
  });
}

async function main() {
  const args = ["--disable-quic", "--enable-unsafe-swiftshader"]; // WebGL without a GPU.
  const browser = await chromium.launch({ executablePath, args });
  try {
    const page = await browser.newPage({ viewport: { width: 960, height: 160 } });
    // Every request is answered from disk, so no connection is opened.
    await page.route("**/*", (route) => {
      const { pathname } = new URL(route.request().url());
      if (pathname === "/") return route.fulfill({ contentType: "text/html", body: PAGE });
      return route.fulfill({ path: pathname === "/model.glb" ? modelPath : join(THREE_DIRECTORY, pathname) });
    });
    await page.goto("http://localhost/");
    console.log(await page.evaluate(playAnimations, blendedNames));
    await page.screenshot({ path: imagePath });
  } finally {
    await browser.close();
  }
}

main();
