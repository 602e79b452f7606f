name: constant
_target_: deferkit.modules.Constant
