"""Many threads under random Ops and faults, for a long time: `make soak`. Linux only."""
