"""Run the agent on the tasks, and store what happened. It knows no plots."""
