"""What the commands share: a project's files, params, presets and pinned data."""
