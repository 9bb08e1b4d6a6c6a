defaults: [_self_]
