import pytest
import torch

from revue_core.training.embedding_tables import EmbeddingTables, detect_embedding_backend
from revue_core.training.loop import use_seed

DIM = 8


def run_forward_and_backward(backend):
    """Return the output, the state dict and the gradients of one small and one large table."""
    amenity_codes = torch.tensor([[0, 2, -1], [-1, -1, -1], [1, 1, 2]], dtype=torch.int32)
    host_codes = torch.tensor([[8999], [3], [-1]], dtype=torch.int32)
    with use_seed(0):
        tables = EmbeddingTables({"amenities": 3, "host.id": 9000}, DIM, backend)
    output = tables([amenity_codes, host_codes])
    output.square().sum().backward()
    assert [weight.grad.is_sparse for weight in tables.parameters()] == [False, True]
    assert not output[1, :DIM].any(), "A row of padding must pool to zeros."
    gradients = {name: weight.grad.to_dense() for name, weight in tables.named_parameters()}
    return output, tables.state_dict(), gradients


@pytest.mark.skipif(detect_embedding_backend() != "torchrec", reason="needs TorchRec")
def test_torchrec_and_torch_backends_produce_equal_outputs_and_gradients():
    torch.testing.assert_close(
        run_forward_and_backward("torchrec"), run_forward_and_backward("torch"), rtol=0, atol=0
    )
