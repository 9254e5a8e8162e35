"""Weight files and checkpoints: written atomically, and read without pickle."""
