"""What `trace` draws: a task's events as steps in time, and those as a chart."""
