"""What every other package builds on: pytrees, settings, statuses, targets and tasks."""
