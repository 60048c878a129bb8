data:
  env:
    name: maniskill_place+maniskill_stack+maniskill_drawer+maniskill_align
