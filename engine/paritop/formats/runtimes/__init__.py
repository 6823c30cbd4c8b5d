"""One description for each runtime. A format is not a runtime: most runtimes take several formats."""
