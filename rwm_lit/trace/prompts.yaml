# Every sentence that a policy is shown. A run stores its own copy, so changes here reach only new runs.
#
# Entries are Jinja templates. Each may use the entries above it, and those under `tasks` replace them.
# An entry made of fields is written out as a reply in the run's trace format.
# To change any, copy them to a file of your own, and name it in `model.prompts`.
common:
  instruction: "{{ own_instruction }}"
  belief_hint: "{{ own_belief_hint }}"
  scene: "{{ 'situation' if env.images == [] else 'picture' }}"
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
  scorer_system: You are told how a scene looked before and after one of your turns. {{ menu }}
  generated_scorer_system: "{{ scorer_system }}"

  # The entries below are filled in anew for each use.

  # With `action`, its `index` among the actions, and `scores` unless it is the first turn.
  example:
    think: "{{ action }} should bring me closer to my aim."
    observation: the things in the {{ scene }}, and their places
    retrospection: "{{ scores or 'none' }}"
    reasoning: "{{ action }} should bring me closer to my aim."
    prediction: the same things, and their new places
    answer: "{{ action }}"
  # With its `number`, the level's `briefing` and an `example`, which is empty after a warm start.
  turn: |-
    Turn {{ number }}{% if briefing %}
    {{ briefing }}{% endif %}{% if repeat_format %}
    {{ format }}{% endif %}{% if example and (repeat_format or number == 1) %}
    An example, for another {{ scene }}:
    {{ example }}
    Go by the {{ scene }} above, and not by the example{% if number > 1 %} or your last reply{% endif
    %}.{% endif %}
  # With the beliefs `before` and `after`.
  scorer: |-
    Before:
    {{ before }}
    After:
    {{ after }}
    Which action did you take? Choose from: {{ actions | join(", ") }}
    Answer with {{ answer_hint if per_turn > 1 else "one word, without punctuation" }}
  generated_scorer: |-
    Before:
    {{ before }}
    After:
    {{ after }}
    Score each action from -5 to 5 as the cause of this change. Write only the integers, in order.
  # What the warm start teaches, with the true `facts` and a random `action`. A small model finds a
  # fact that is restated next to its choice.
  reasoning: "{{ facts[0] }}, try {{ action }}"

tasks:
  # Your own environment, if its actions are text, numbers or calls. `action_hint` describes them.
  unlisted:
    answer_hint: your action
    menu: An action is {{ action_hint }}.
    retrospection_hint: the action that caused the last change, or none on the first turn
    scorer: |-
      Before:
      {{ before }}
      After:
      {{ after }}
      Which action did you take? Write only the action.

  frozenlake:
    instruction: >-
      You are the grey figure on a frozen lake. Reach the goal, a red flag marked G. Dark blue squares
      are holes, which end the game. S marks your start.{% if env.slippery %} The ice is slippery: a
      move may go sideways.{% endif %}
    belief_hint: >-
      Place each goal and hole relative to you, by row (above, below, same) and column (left, right,
      same).
    example:
      think: &lake_plan >-
        The goal is {{ ["above", "below", "left", "right"][index] }} and no hole is in the way.
      observation: >-
        goal {{ ["above right", "below left", "above left", "below right"][index] }},
        hole {{ ["below left", "above right", "below right", "above left"][index] }}
      retrospection: "{{ scores or 'none' }}"
      reasoning: *lake_plan
      prediction: >-
        goal {{ ["same right", "same left", "above same", "below same"][index] }},
        hole {{ ["below left", "above right", "below right", "above left"][index] }}
      answer: "{{ action }}"

  sokoban:
    instruction: >-
      You are the green figure in a room. Push each yellow box onto a target, a red square with a dot.
      Walking into a box pushes it. Grey walls stop you and the boxes.
    belief_hint: >-
      Place each box and target relative to you, by row (above, below, same) and column (left, right,
      same).
    example:
      think: &room_plan >-
        To push the box {{ ["right", "left", "up", "down"][index] }}, I must first get behind it.
      observation: >-
        {% set place = ["above right", "below left", "above left", "below right"][index]
        %}box {{ place }}, target {{ place }}
      retrospection: "{{ scores or 'none' }}"
      reasoning: *room_plan
      prediction: >-
        {% set place = ["same right", "same left", "above same", "below same"][index]
        %}box {{ place }}, target {{ place }}
      answer: "{{ action }}"

  navigation:
    instruction: >-
      You see a room in the first person. Get within 1.5 m of your target, which may be out of view. A
      move is 0.5 m, and walls and furniture stop it. Rotating turns you 90 degrees, and looking tilts
      your view by 30.
    belief_hint: >-
      Say where the target is (ahead, ahead left, ahead right, left, right, behind), or that it is out
      of view.
    example:
      think: &walk_plan >-
        {{ ["The way is clear.", "Something is in my way.", "A step aside lines me up.",
        "A step aside lines me up.", "I must look around.", "I must look around.", "It may be high up.",
        "It may be low down."][index] }}
      observation: >-
        target {{ ["ahead", "ahead", "ahead right", "ahead left"][index] if index < 4 else "out of view" }}
      retrospection: "{{ scores or 'none' }}"
      reasoning: *walk_plan
      prediction: target ahead
      answer: "{{ action }}"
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
    example:
      think: &arm_plan >-
        {{ ["I need the block in my hand.", "The block belongs further right.",
        "The block must slide to the right."][index] }}
      observation: >-
        holding {{ ["nothing", "block", "nothing"][index] }}, block at (30, -60, {{ [20, 150, 20][index] }})
      retrospection: >-
        {{ ["place(30, -60, 22)", "pick(30, -60, 20)", "place(30, -60, 22)"][index] if scores else "none" }}
      reasoning: *arm_plan
      prediction: >-
        holding {{ ["block, block at (30, -60, 150)", "nothing, block at (30, 70, 20)",
        "nothing, block at (30, 70, 20)"][index] }}
      answer: "{{ ['pick(30, -60, 20)', 'place(30, 70, 22)', 'push(30, -105, 20, 30, 40, 20)'][index] }}"
    scorer: &skill_question |-
      Before:
      {{ before }}
      After:
      {{ after }}
      Which action did you take? Answer with that action alone, and its coordinates.
    generated_scorer: *skill_question
