# Any nn.Module: rejector=module rejector._target_=my.Net +rejector.hidden=32
name: module
_target_: ???
