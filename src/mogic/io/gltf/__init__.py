"""glTF 2.0 as `.glb` and `.gltf`, with VRM avatars and VRM Animations."""
