"""From runs to tables, a verdict and its wording. Only `loading` reads files, and nothing here writes one."""
