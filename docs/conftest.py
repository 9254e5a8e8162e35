from importlib.util import find_spec

collect_ignore = [] if find_spec("mpi4py") else ["distributed.md"]
