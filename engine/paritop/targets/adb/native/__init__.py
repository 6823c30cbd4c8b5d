"""The C sources of the runner that `paritop.targets.adb.cache.build` compiles."""
