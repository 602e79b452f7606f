# Any nn.Module: model=module model._target_=my.Net +model.hidden=32
name: module
_target_: ???
