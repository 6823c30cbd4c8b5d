"""The C sources of the runner that `paritop.targets.adb.build` compiles."""
