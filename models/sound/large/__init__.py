"""The full-size sound networks, of the `paper` and `diff-foley` presets."""
