import pytest
import torch
from helpers import fit, save_qwen_like, save_smolvlm_like
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # at these sizes threads mostly wait for each other


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """Small random models of both families, saved as the published ones are."""
    return {
        "qwen": save_qwen_like(tmp_path_factory.mktemp("qwen")),
        "smolvlm": save_smolvlm_like(tmp_path_factory.mktemp("smolvlm")),
    }


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """conf/full.yaml, shrunk and finished. Tests only read it."""
    return fit(tmp_path_factory.mktemp("smoke") / "run", "--config=conf/smoke.yaml")
