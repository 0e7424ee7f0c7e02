"""One back end for each kind of kernel. Nothing imports them: `workloads/languages.py` names each. Internal."""
