name: cosine
_target_: deferkit.modules.Cosine
