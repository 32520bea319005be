"""What glTF and FBX have in common: a node hierarchy with scale, named animations, and the humanoid rigs in it."""
