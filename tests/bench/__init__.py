"""`make bench`: the device beside UCX and the machine's floors, measured in one run."""
