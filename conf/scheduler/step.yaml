name: step
_target_: deferkit.modules.Step
# In epochs. null is a third of each stage.
step_size: null
gamma: 0.1
