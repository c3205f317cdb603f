"""Acts on what jobs do with files: `tracing` tells Redis, `checking` finds conflicts, `undoing` sets files aside."""
