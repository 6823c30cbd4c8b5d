"""The base widgets that panels and dialogs are built on."""
