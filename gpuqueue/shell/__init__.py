"""Reads bash, and knows the programs and flags that commands are made of. Nothing else in gpuqueue does either.

- `parser` reads a script as a `tree`, and refuses what it does not understand. Use it to run or change code.
- `tokens` splits any text into commands and words, and never fails. Use it to look at a command.
- `programs`, `launchers` and `flags` hold the tables of names.
- `slurm` reads the options of `sbatch` and `srun`, and `comments` reads the options in `# gpuqueue:` comments.
"""
