# Make the environment first: micromamba create --prefix ./env --file environment.yml
# With conda, the command is `conda run --no-capture-output --prefix ./env python main.py`.
name: conda-example
command: micromamba run --prefix ./env python main.py
