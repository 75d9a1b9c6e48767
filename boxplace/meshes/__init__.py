"""Triangle meshes: the built-in vehicles and the ray caster."""
