"""Function transforms: `grad`, `vjp`, `jvp`, `checkpoint` and `fuse`."""
