"""What the commands do in a project: making it, running its stages and looking after its cache."""
