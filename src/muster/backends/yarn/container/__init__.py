"""What runs in each container, around the task's command. `bundle` sends it there with each job.

It may import only the standard library, and what `bundle` names.
"""
