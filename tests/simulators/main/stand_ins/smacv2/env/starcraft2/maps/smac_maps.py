def get_smac_map_registry():
    sizes = {"10gen_terran": 10, "10gen_zerg": 10, "10gen_protoss": 10, "3m": 3}
    return {name: {"n_agents": size, "limit": 20} for name, size in sizes.items()}
