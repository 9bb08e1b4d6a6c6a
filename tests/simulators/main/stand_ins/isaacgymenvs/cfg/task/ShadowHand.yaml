name: ShadowHand
