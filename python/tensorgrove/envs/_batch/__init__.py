"""The parts of batched environments: their workers, arguments and views."""
