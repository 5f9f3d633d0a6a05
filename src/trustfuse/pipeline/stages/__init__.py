"""One module a pipeline stage. A stage reruns when the code that its module reaches changes."""
