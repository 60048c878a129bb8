data:
  env:
    name: maniskill_place+maniskill_stack+maniskill_drawer+maniskill_align
warm_start:
  distinct_episodes: 800 # if the model needs one: fresh play would take hours
