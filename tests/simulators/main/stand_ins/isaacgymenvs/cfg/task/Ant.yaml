name: Ant
