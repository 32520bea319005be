"""Binary FBX: animation is read and written natively, and only meshes are converted by Blender."""
