"""From what is on disk and in paritop.toml to what each cell should hold."""
