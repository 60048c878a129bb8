# The prompts of runs in format 1, which stored none. Their scores rest on every character here.
common:
  instruction: "{{ own_instruction }}"
  belief_hint: "{{ own_belief_hint }}"
  answer_hint: >-
    {% if per_turn > 1 %}one to {{ per_turn }} actions in order, with commas between them{% else
    %}one action{% endif %}
  menu: >-
    Actions: {{ actions | join(", ") }}.{% if per_turn > 1 %} A turn takes {{ answer_hint }}.{% endif %}
  retrospection_hint: >-
    a score from -5 to 5 for each action as the cause of the last change, or none on the first turn
  form:
    think: your thoughts
    observation: where things are now
    retrospection: "{{ retrospection_hint }}"
    reasoning: your plan
    prediction: where things will be next
    answer: "{{ answer_hint }}"
  format: |-
    Reply in this form:
    {{ form }}{% if "observation" in fields %}
    {{ belief_hint }}{% endif %}
  system: |-
    {{ instruction }}
    You have {{ max_turns }} turns. {{ menu }}
    {{ format }}
  scorer_system: Name the action of yours that caused this change. {{ menu }}
  generated_scorer_system: >-
    Score each action from -5 to 5 as the cause of this change. Write only the integers, in order.
    {{ menu }}

  turn: |-
    Turn {{ number }}{% if briefing %}
    {{ briefing }}{% endif %}{% if repeat_format %}
    {{ format }}{% endif %}
  scorer: |-
    Before:
    {{ before }}
    After:
    {{ after }}
  generated_scorer: |-
    Before:
    {{ before }}
    After:
    {{ after }}
  reasoning: "{{ facts[0] }}, try {{ action }}"

tasks:
  frozenlake:
    instruction: >-
      You are the grey figure on a frozen lake. Reach the goal, a red flag marked G. Dark blue squares
      are holes, which end the game. S marks your start.{% if env.slippery %} The ice is slippery: a
      move may go sideways.{% endif %}
    belief_hint: >-
      Place each goal and hole relative to you, by row (above, below, same) and column (left, right,
      same).

  sokoban:
    instruction: >-
      You are the green figure in a room. Push each yellow box onto a target, a red square with a dot.
      Walking into a box pushes it. Grey walls stop you and the boxes.
    belief_hint: >-
      Place each box and target relative to you, by row (above, below, same) and column (left, right,
      same).

  navigation:
    instruction: >-
      You see a room in the first person. Get within 1.5 m of your target, which may be out of view. A
      move is 0.5 m, and walls and furniture stop it. Rotating turns you 90 degrees, and looking tilts
      your view by 30.
    belief_hint: >-
      Say where the target is (ahead, ahead left, ahead right, left, right, behind), or that it is out
      of view.
    reasoning: "{{ facts[-1] }}, try {{ action }}"

  maniskill:
    instruction: >-
      You control the robot arm. {{ {
      "maniskill_place": "Put the red cube on the left target and the green cube on the right target.
      The targets are the two discs.",
      "maniskill_stack": "Stack the red cube on the green cube,
      and then the purple cube on the red one.",
      "maniskill_drawer": "Put the apple in the open drawer, and then push the drawer shut.",
      "maniskill_align": "Move both cubes onto the dark line, which is x = 0."
      }[env.name] }} In the picture x grows towards you, y to the right and z upwards. Cubes are 40 mm.
      Pick and place put the gripper's centre at the point, and push moves the shut gripper from one
      point to the other. Each turn lists the positions of things, without their names and in no order.
    belief_hint: Say what you are holding, or nothing. Name each loose object and give its (x, y, z).
    menu: >-
      Actions: pick(x, y, z), place(x, y, z), push(x1, y1, z1, x2, y2, z2). Coordinates are
      millimetres: x -100 to 150, y -200 to 200, z 10 to 200.
    retrospection_hint: the action that caused the last change, or none on the first turn
    generated_scorer_system: "{{ scorer_system }}"
