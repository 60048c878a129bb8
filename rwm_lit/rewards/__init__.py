"""The dense rewards: the retrospective scorer and the judge."""
