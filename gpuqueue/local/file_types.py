"""Which files count as code or configuration, and not as data."""

CODE_SUFFIXES = (".py", ".sh", ".bash", ".R", ".jl", ".lua", ".js", ".pl")
CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".json5", ".jsonnet", ".toml", ".gin", ".ini", ".cfg", ".conf")
