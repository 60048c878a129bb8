"""Vision-language models as actor, critic and reference."""

from rwm_lit.utils import hub_kernels

hub_kernels.disable()
