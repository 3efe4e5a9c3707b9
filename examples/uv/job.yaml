# Run `uv lock` first. uv then makes the project's environment when the task starts.
name: uv-example
command: uv run --locked main.py
