// The 3D viewport: plays GLB files side by side. It renders only during playback or after a change.

import { GLTFLoader, OrbitControls, THREE } from "/vendor/three.js";

const BACKGROUND = 0x232730;
const FIGURE_SPACING = 1.6;
const GRID_RADIUS = 20;
const DEFAULT_HEIGHT = 1.75;
const TRAJECTORY_SAMPLES = 120;
export const FIGURE_COLORS = ["#ec924c", "#5492e0", "#60b278", "#a67ad6"];

/** One loaded GLB with its first animation. */
class Figure {
  constructor(gltf, offsetX) {
    const [clip] = gltf.animations;
    this.object = new THREE.Group().add(gltf.scene);
    this.object.position.x = offsetX;
    this.warnings = gltf.warnings;
    this.duration = clip?.duration ?? 0;
    this.mixer = new THREE.AnimationMixer(gltf.scene);
    if (clip) this.action = this.mixer.clipAction(clip).setLoop(THREE.LoopOnce).play();
    if (clip) this.action.clampWhenFinished = true;
    this.bones = [];
    gltf.scene.traverse((node) => {
      node.castShadow = true;
      node.frustumCulled = false; // The bounds of a skinned mesh do not follow its animation.
      if (node.isBone) this.bones.push(node);
    });
    const translatedTrack = clip?.tracks.find((track) => track.name.endsWith(".position"));
    this.hips =
      this.bones.find((bone) => /hips|pelvis/i.test(bone.name)) ??
      gltf.scene.getObjectByName(translatedTrack?.name.replace(/\.position$/, "")) ??
      gltf.scene;
    this.setTime(0);
    this.object.updateMatrixWorld(true); // The bounds of a skinned mesh depend on its bones' world matrices.
    const bounds = new THREE.Box3().setFromObject(gltf.scene);
    this.height = Math.max(DEFAULT_HEIGHT, bounds.max.y - bounds.min.y);
  }

  setTime(seconds) {
    if (this.action) this.action.paused = false;
    this.mixer.setTime(Math.min(seconds, this.duration));
  }

  getHipsPosition() {
    return this.hips.getWorldPosition(new THREE.Vector3());
  }

  /** Return the center of the figure's bounding sphere, which rises with a jump or a climb. */
  getCenter() {
    const center = this.getHipsPosition();
    return center.setY(Math.max(this.height / 2, center.y - 0.3 * this.height));
  }

  sampleTrajectory() {
    return Array.from({ length: TRAJECTORY_SAMPLES + 1 }, (_, index) => {
      this.setTime((this.duration * index) / TRAJECTORY_SAMPLES);
      return this.getHipsPosition().setY(0.01);
    });
  }
}

/** Return a polyline through `points` (THREE.Vector3[], metres). */
function createLine(points, color) {
  return new THREE.Line(new THREE.BufferGeometry().setFromPoints(points), new THREE.LineBasicMaterial({ color }));
}

/** Return a grid of 1 m segments. Software renderers compute the wrong fog for long lines that cross the near plane. */
function createGrid() {
  const points = [];
  for (let x = -GRID_RADIUS; x < GRID_RADIUS; x++) {
    for (let z = -GRID_RADIUS; z < GRID_RADIUS; z++) {
      points.push(...[[x, z], [x + 1, z], [x, z], [x, z + 1]].map(([pointX, pointZ]) => new THREE.Vector3(pointX, 0, pointZ)));
    }
  }
  return new THREE.LineSegments(new THREE.BufferGeometry().setFromPoints(points), new THREE.LineBasicMaterial({ color: 0x454c5c }));
}

/** Remove the children of `group` and release their GPU resources. */
export function disposeChildren(group) {
  group.traverse((node) => {
    node.geometry?.dispose();
    node.skeleton?.dispose();
    for (const material of [node.material ?? []].flat()) {
      for (const value of Object.values(material)) if (value?.isTexture) value.dispose();
      // Disposing of an untextured material would only force its shader to be compiled again.
      if (material.map) material.dispose();
    }
  });
  group.clear();
}

/** Dispatches "load", "time", "playstate" and "render". Times are seconds, and positions are metres with Y up. */
export class Stage extends EventTarget {
  figures = [];
  time = 0;
  duration = 0;
  speed = 1;
  playing = false;
  follow = true;
  #content = new THREE.Group();
  #loadCount = 0;
  #frameRequest = 0;
  #previousTimestamp = null;
  #fittedDistance = 1;
  #needsFit = true;

  /** @param {HTMLElement} container An element of class "stage", sized by CSS. */
  constructor(container) {
    super();
    this.container = container;
    this.renderer = new THREE.WebGLRenderer({ antialias: true });
    this.renderer.shadowMap.enabled = true;
    this.canvas = this.renderer.domElement;
    this.canvas.role = "img";
    this.canvas.ariaLabel = "3D view of the motion";
    container.prepend(this.canvas);
    this.camera = new THREE.PerspectiveCamera(34, 1, 0.1, 500);
    this.camera.position.set(0.42, 0.3, 1).normalize();
    this.controls = new OrbitControls(this.camera, this.canvas);
    this.controls.maxPolarAngle = Math.PI / 2;
    this.controls.addEventListener("change", () => this.requestRender());
    this.#buildScene();
    new ResizeObserver(() => this.#resizeCanvas()).observe(container);
  }

  /** Replace the figures by the GLB files at `urls` (one URL or an array). Returns false if a later call superseded it. */
  async load(urls) {
    const loadIndex = ++this.#loadCount;
    const files = await Promise.all([urls].flat().map(fetchGltf));
    if (loadIndex !== this.#loadCount) return false;
    disposeChildren(this.#content);
    this.figures = files.map((gltf, index) => new Figure(gltf, (index - (files.length - 1) / 2) * FIGURE_SPACING));
    for (const [index, figure] of this.figures.entries()) {
      const color = FIGURE_COLORS[index % FIGURE_COLORS.length];
      this.#content.add(figure.object, createLine(figure.sampleTrajectory(), color));
    }
    this.duration = Math.max(0, ...this.figures.map((figure) => figure.duration));
    this.#needsFit = true;
    if (!this.duration) this.pause();
    this.seek(0);
    this.dispatchEvent(new Event("load"));
    return true;
  }

  play() {
    this.#setPlaying(this.duration > 0);
  }

  pause() {
    this.#setPlaying(false);
  }

  seek(seconds) {
    this.#setTime(THREE.MathUtils.clamp(seconds, 0, this.duration));
    this.requestRender();
  }

  /** Center the figures and restore the default zoom. `scale` multiplies the camera's distance. */
  frameFigures(scale = 1) {
    this.#fittedDistance = this.camera.position.distanceTo(this.controls.target) / scale;
    this.#fitCamera();
    this.requestRender();
  }

  requestRender() {
    this.#frameRequest ||= requestAnimationFrame((timestamp) => this.#renderFrame(timestamp));
  }

  /** Return the position of `point` in CSS pixels from the container's top left corner. */
  projectPoint(point) {
    const { x, y, z } = point.clone().project(this.camera);
    const { clientWidth, clientHeight } = this.container;
    return { x: ((x + 1) / 2) * clientWidth, y: ((1 - y) / 2) * clientHeight, visible: Math.max(...[x, y, z].map(Math.abs)) < 1 };
  }

  /** Return the point of `plane` (THREE.Plane) under a pointer event, or null. */
  intersectPlane({ clientX, clientY }, plane) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    const raycaster = new THREE.Raycaster();
    const pointer = new THREE.Vector2((2 * (clientX - left)) / width - 1, 1 - (2 * (clientY - top)) / height);
    raycaster.setFromCamera(pointer, this.camera);
    return raycaster.ray.intersectPlane(plane, new THREE.Vector3());
  }

  #buildScene() {
    this.scene = new THREE.Scene();
    this.scene.background = new THREE.Color(BACKGROUND);
    this.scene.fog = new THREE.Fog(BACKGROUND);
    this.light = new THREE.DirectionalLight(0xffffff, 2.2);
    this.light.castShadow = true;
    this.light.shadow.mapSize.set(1024, 1024);
    this.floor = new THREE.Mesh(new THREE.PlaneGeometry(10, 10), new THREE.ShadowMaterial({ opacity: 0.35, depthWrite: false }));
    this.floor.rotateX(-Math.PI / 2);
    this.floor.receiveShadow = true;
    this.grid = createGrid();
    const ambientLight = new THREE.HemisphereLight(0xffffff, 0x606878, 1.7);
    this.scene.add(this.light, this.light.target, ambientLight, this.floor, this.grid, this.#content);
  }

  #setPlaying(playing) {
    this.playing = playing;
    this.#previousTimestamp = null;
    this.dispatchEvent(new Event("playstate"));
    this.requestRender();
  }

  #setTime(seconds) {
    this.time = seconds;
    for (const figure of this.figures) figure.setTime(seconds);
    this.dispatchEvent(new Event("time"));
  }

  #resizeCanvas() {
    const { clientWidth, clientHeight } = this.container;
    if (!clientWidth || !clientHeight) return;
    this.renderer.setPixelRatio(Math.min(devicePixelRatio, 2));
    this.renderer.setSize(clientWidth, clientHeight, false);
    this.camera.aspect = clientWidth / clientHeight;
    this.camera.updateProjectionMatrix();
    this.requestRender();
  }

  /** Move the camera so that a sphere around all figures is in view, keeping the user's orbit and relative zoom. */
  #fitCamera() {
    const centers = this.figures.map((figure) => figure.getCenter());
    if (!centers.length) centers.push(new THREE.Vector3(0, DEFAULT_HEIGHT / 2, 0));
    const center = new THREE.Box3().setFromPoints(centers).getCenter(new THREE.Vector3());
    const figureRadius = 0.72 * Math.max(DEFAULT_HEIGHT, ...this.figures.map((figure) => figure.height));
    const spread = Math.max(...centers.map((point) => point.distanceTo(center)));
    const verticalAngle = THREE.MathUtils.degToRad(this.camera.fov / 2);
    const horizontalAngle = Math.atan(Math.tan(verticalAngle) * this.camera.aspect);
    const distance = Math.max(
      spread + figureRadius / Math.sin(verticalAngle),
      (spread + figureRadius) / Math.sin(horizontalAngle),
    );
    this.camera.position.sub(this.controls.target).multiplyScalar(distance / this.#fittedDistance).add(center);
    this.controls.target.copy(center);
    this.camera.lookAt(center);
    this.#fittedDistance = distance;
    this.#needsFit = false;
  }

  #renderFrame(timestamp) {
    this.#frameRequest = 0;
    if (this.playing) {
      const elapsedSeconds = (timestamp - (this.#previousTimestamp ?? timestamp)) / 1000;
      this.#previousTimestamp = timestamp;
      this.#setTime((this.time + elapsedSeconds * this.speed) % this.duration);
      this.requestRender();
    }
    this.controls.enablePan = !this.follow;
    if (this.follow || this.#needsFit) this.#fitCamera();
    const { target } = this.controls;
    this.grid.position.set(Math.round(target.x), 0, Math.round(target.z));
    this.floor.position.set(target.x, 0.002, target.z);
    this.light.target.position.copy(target);
    this.light.position.set(3, 8, 5).add(target);
    this.scene.fog.near = this.camera.position.distanceTo(target) * 1.2;
    this.scene.fog.far = this.scene.fog.near * 2 + 8;
    this.renderer.render(this.scene, this.camera);
    this.dispatchEvent(new Event("render"));
  }
}

async function fetchGltf(url) {
  const response = await fetch(url);
  if (!response.ok) {
    const body = await response.json().catch(() => ({}));
    throw new Error(body.error?.message ?? `Cannot load the animation (HTTP ${response.status}).`);
  }
  const gltf = await new GLTFLoader().parseAsync(await response.arrayBuffer(), "");
  return { ...gltf, warnings: JSON.parse(response.headers.get("X-Mogic-Warnings") ?? "[]") };
}
