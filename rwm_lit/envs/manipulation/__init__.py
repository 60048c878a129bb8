"""The four ManiSkill tasks: a Panda arm that picks, places and pushes."""
