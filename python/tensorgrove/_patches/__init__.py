"""Every change that tensorgrove makes to torch."""
