import pytest
import torch

from training import toys


@pytest.fixture(scope="session")
def toy_cohort(tmp_path_factory):
    return toys.write_cohort(tmp_path_factory.mktemp("toy_cohort"))


@pytest.fixture(autouse=True)
def one_thread():
    """Tiny networks are slower on several."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
