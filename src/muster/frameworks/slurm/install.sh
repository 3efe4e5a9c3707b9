# Puts Slurm's commands on PATH. `srun` is the one in Python wherever there is a Python for it.
[ "$_python" ] || _python=$(python3 -c 'import sys; sys.version_info < (3, 8) or print(sys.executable)' 2>/dev/null)
if [ "$_python" ]; then
  ln -s "$_python" "$MUSTER_FOLDER/.python"
  for _name in srun stepd; do
    [ ! -e "$MUSTER_FOLDER/slurm_commands/$_name.py" ] ||
      printf '#!%s/.python -ES\nfrom slurm_commands.%s import main\nmain()\n' \
        "$MUSTER_FOLDER" $_name >"$MUSTER_FOLDER/$_name"
  done
fi
for _name in srun stepd scontrol; do [ ! -e "$MUSTER_FOLDER/$_name" ] || chmod +x "$MUSTER_FOLDER/$_name"; done
export PATH="$MUSTER_FOLDER:$PATH" MUSTER_REQUEUE_CODE="$_requeue" MUSTER_SHELL_PID=$$
export MUSTER_CUDA_VISIBLE_DEVICES="$CUDA_VISIBLE_DEVICES" MUSTER_ROCR_VISIBLE_DEVICES="$ROCR_VISIBLE_DEVICES"
