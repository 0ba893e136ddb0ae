import secrets

import pytest


@pytest.fixture(scope="session", autouse=True)
def secret_of_the_nodes():
    """A head that was given no secret would create one in the home folder of whoever runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOESAIC_DATA_PARALLEL_SECRET", secrets.token_hex())
        yield
