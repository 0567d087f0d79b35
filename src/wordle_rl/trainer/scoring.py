"""The training forward pass on a CPU. A shared prefix is computed once, and only target tokens get logits."""

import torch

from ..models.adapters import check_adapters
from ..models.cpu.packing import unwrap_model
from ..models.forward import compute_logits, select_forward_path

MAX_LOGITS_PER_CHUNK = 2**21  # the allocator reuses blocks of this size, and maps larger ones afresh


def compute_log_distributions(
    model: torch.nn.Module,
    input_ids: torch.Tensor,  # (episodes, tokens), like the next two
    attention_mask: torch.Tensor,
    target_mask: torch.Tensor,
    temperature: float = 1.0,
) -> tuple[list[torch.Tensor], torch.Tensor]:
    """Compute the model's next-token distribution before each token in `target_mask`.

    Returns:
        The log-probabilities, of shape (distinct prefixes, vocabulary) but split into chunks of rows, and each
        target's row in them: (targets,).
    """
    check_adapters(unwrap_model(model))
    # With all padding moved to the right, no token attends to it.
    width = max(2, int(attention_mask.sum(1).max()))
    order = attention_mask.argsort(dim=1, descending=True, stable=True)[:, :width]
    input_ids = input_ids.gather(1, order)[:, :-1]
    attention_mask = attention_mask.gather(1, order)[:, :-1]
    logits_to_keep = target_mask.gather(1, order)[:, 1:]  # each position predicts the next token

    path = select_forward_path(model, is_training=True)
    logits, logit_indices = compute_logits(model, path, input_ids, attention_mask, logits_to_keep)
    if logit_indices is None:
        logit_indices = torch.arange(len(logits))
    chunks = logits.split(max(1, MAX_LOGITS_PER_CHUNK // logits.size(1)))
    scaled_chunks = (chunk if temperature == 1 else chunk.float() / temperature for chunk in chunks)
    return [chunk.log_softmax(-1, dtype=torch.float32) for chunk in scaled_chunks], logit_indices


def gather_logprobs(chunks: list[torch.Tensor], row_indices: torch.Tensor, token_ids: torch.Tensor) -> torch.Tensor:
    """Return `torch.cat(chunks)[row_indices, token_ids]`, with no tensor of that size in either pass."""
    logprobs = torch.zeros(len(token_ids))  # (targets,)
    for chunk in chunks:
        in_chunk = (row_indices >= 0) & (row_indices < len(chunk))
        logprobs[in_chunk] = chunk[row_indices[in_chunk], token_ids[in_chunk]]
        row_indices = row_indices - len(chunk)
    return logprobs
