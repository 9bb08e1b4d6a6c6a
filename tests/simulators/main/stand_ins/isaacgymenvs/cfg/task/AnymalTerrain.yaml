name: AnymalTerrain
