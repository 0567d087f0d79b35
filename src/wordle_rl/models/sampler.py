"""Sample completions from a local model, computing each token's keys and values once.

The KV cache lasts for a whole batch of episodes, so a turn feeds only its new tokens. The cache has one row for each
distinct token sequence: episodes share a row until they diverge, and a finished episode's row is dropped. The fixed
parts of a tool call are decoded speculatively: they are fed as a draft and verified in one forward pass.
"""

import math
from contextlib import nullcontext
from itertools import accumulate, islice
from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import PreTrainedModel

from ..rollout import Episode, Reply
from ..utils.errors import ConfigurationError
from .adapters import check_adapters
from .cache import copy_to_device
from .cpu.decoding import build_decoding_layers, use_decoding_layers
from .cpu.packing import UnpackingCache, has_full_attention
from .forward import ForwardPath, compute_logits, select_forward_path

PADDING_ID = -1
MAX_LOGITS_PER_CHUNK = 2**19  # small enough to stay in a CPU's cache
# Not cuDNN, which keeps megabytes of host memory for every shape that it has seen. Each token is a new shape.
ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class CacheRow(NamedTuple):
    """The next input of one row of the KV cache. Sequences that agree in every field share the row."""

    source_index: int
    rejected_count: int
    pending_ids: tuple[int, ...]
    draft_ids: tuple[int, ...]


class SequenceState:
    """The sampler's state for one episode."""

    def __init__(self, episode: Episode) -> None:
        self.episode = episode
        self.row_index = 0  # in the KV cache
        self.cached_length = 0  # the number of the episode's tokens in that row
        self.rejected_count = 0  # the number of rejected draft tokens that follow them
        self.pending_ids: tuple[int, ...] = ()  # the tokens to feed next; empty once the turn is complete
        self.draft_ids: tuple[int, ...] = ()  # the tokens that are predicted to follow them

    def begin_turn(self, uses_drafts: bool) -> None:
        """Start an empty completion, and queue the episode's tokens that are not in the cache."""
        self.uses_drafts = uses_drafts and not self.episode.chat.is_pocket  # a pocket model's calls are too short
        self.max_length = self.episode.remaining_turn_tokens
        self.completion_ids: list[int] = []
        self.logprobs: list[float] = []
        context_ids = self.episode.prompt_ids + self.episode.ids
        self._queue_tokens(tuple(context_ids[self.cached_length :]))

    def accept_tokens(self, samples: list[tuple[int, float]]) -> None:
        """Append the (token, log-probability) `samples`, up to and including the first that differs from the draft.

        Each accepted token was sampled after its true prefix, so the draft does not change the distribution.
        """
        match_count = 0
        while match_count < len(self.draft_ids) and samples[match_count][0] == self.draft_ids[match_count]:
            match_count += 1
        for token, logprob in samples[: match_count + 1]:
            self.completion_ids.append(token)
            self.logprobs.append(logprob)
        self.cached_length += len(self.pending_ids) + match_count
        self.rejected_count = len(self.draft_ids) - match_count
        if token in self.episode.chat.stop_ids or len(self.completion_ids) == self.max_length:
            self.pending_ids, self.draft_ids = (), ()
        else:
            self._queue_tokens((token,))

    def _queue_tokens(self, pending_ids: tuple[int, ...]) -> None:
        self.pending_ids = pending_ids
        if self.uses_drafts:
            max_draft_length = self.max_length - len(self.completion_ids) - 1
            self.draft_ids = self.episode.chat.drafts.propose(self.completion_ids)[:max_draft_length]


class LocalSampler:
    """A sampler for one batch of episodes, during which the weights must not change. Temperature 0 is greedy."""

    def __init__(
        self, model: PreTrainedModel, temperature: float = 1.0, generator: torch.Generator | None = None
    ) -> None:
        if not 0 <= temperature < math.inf:
            raise ConfigurationError(
                f"temperature must be finite and at least 0 (greedy decoding), but it is {temperature}."
            )
        check_adapters(model)
        self.model, self.temperature, self.generator = model, temperature, generator
        self.device = model.device
        self.forward_path = select_forward_path(model)
        self.is_patched = self.forward_path is ForwardPath.PACKED  # once for each turn, not for each token
        self.decoding_layers = build_decoding_layers(model) if self.is_patched else []
        self._reset_cache(max_rows=0)

    def _reset_cache(self, max_rows: int) -> None:
        self.cache = UnpackingCache(self.model.config, max_rows)
        self.attention_mask = torch.zeros((1, 0), dtype=torch.bool)  # (cache rows, tokens); on the CPU
        self.states: dict[Episode, SequenceState] = {}

    @torch.inference_mode()
    def __call__(self, episodes: list[Episode]) -> list[Reply]:
        """Return the next completion of each episode."""
        ignores_padding = has_full_attention(self.cache)
        # Sliding-window and recurrent layers would count the padding between turns as text.
        if not ignores_padding or not all(episode in self.states for episode in episodes):
            self._reset_cache(max_rows=len(episodes))
        self.states = {episode: self.states.get(episode) or SequenceState(episode) for episode in episodes}
        states = list(self.states.values())
        for state in states:
            state.begin_turn(uses_drafts=ignores_padding)
        has_next_turn = any(episode.chat.is_multi_turn for episode in episodes)
        active_states = states
        patches = use_decoding_layers(self.model, self.decoding_layers) if self.is_patched else nullcontext()
        with sdpa_kernel(ATTENTION_BACKENDS), patches:
            while active_states:
                self._decode(states if has_next_turn else active_states, active_states)
                active_states = [state for state in active_states if state.pending_ids]
        if not has_next_turn:
            self.states = {}
        return [Reply(state.completion_ids, state.logprobs) for state in states]

    def _decode(self, cached_states: list[SequenceState], active_states: list[SequenceState]) -> None:
        """Extend each of `active_states` by one token or more. Only `cached_states` keep their rows of the cache."""
        logits, row_offsets = self._prefill(cached_states)
        # A token is also sampled after each draft token, on the assumption that the draft is right up to there.
        logit_indices = [row_offsets[s.row_index] + i for s in active_states for i in range(len(s.draft_ids) + 1)]
        samples = zip(*self._sample_tokens(logits, logit_indices), strict=True)
        for state in active_states:
            state.accept_tokens(list(islice(samples, len(state.draft_ids) + 1)))

    def _prefill(self, states: list[SequenceState]) -> tuple[torch.Tensor, list[int]]:
        """Feed each sequence's pending and draft tokens to the model.

        Returns:
            The logits before each draft token and after the last token, of shape (positions, vocabulary), and the
            index of each cache row's first position.
        """
        rows = self._assign_cache_rows(states)
        sequences = [row.pending_ids + row.draft_ids for row in rows]
        width = max(map(len, sequences))
        # Padding goes on the left, so that every row's last token is in the last column.
        padded_ids = [(PADDING_ID,) * (width - len(ids)) + ids for ids in sequences]
        input_ids = torch.tensor(padded_ids)  # (cache rows, width)
        self.attention_mask = torch.cat([self.attention_mask, input_ids != PADDING_ID], dim=1)
        logit_counts = [len(row.draft_ids) + 1 if row.pending_ids else 0 for row in rows]
        logits_to_keep = _build_suffix_mask(logit_counts, width)
        logits, _ = compute_logits(
            self.model, self.forward_path, input_ids.clamp(min=0), self.attention_mask, logits_to_keep, self.cache
        )
        return logits, list(accumulate(logit_counts, initial=0))

    def _assign_cache_rows(self, states: list[SequenceState]) -> list[CacheRow]:
        """Give each distinct sequence a row of the cache, copied from its previous row, and return the rows."""
        state_rows = [CacheRow(s.row_index, s.rejected_count, s.pending_ids, s.draft_ids) for s in states]
        rows = _order_cache_rows(list(dict.fromkeys(state_rows)))
        row_indices = {row: index for index, row in enumerate(rows)}
        for state, row in zip(states, state_rows, strict=True):
            state.row_index, state.rejected_count = row_indices[row], 0

        source_indices = [row.source_index for row in rows]
        if source_indices != list(range(len(self.attention_mask))):
            self.attention_mask = self.attention_mask[source_indices]
            if self.attention_mask.size(1):
                self.cache.select_rows(source_indices, self.device)
        rejected_counts = [row.rejected_count for row in rows]
        if any(rejected_counts):  # rejected draft tokens become padding
            self.attention_mask &= ~_build_suffix_mask(rejected_counts, self.attention_mask.size(1))
        return rows

    def _sample_tokens(self, logits: torch.Tensor, logit_indices: list[int]) -> tuple[list[int], list[float]]:
        """Sample one token from `logits[index]` for each of `logit_indices`. Return the tokens and their logprobs."""
        sample_count, vocabulary_size = len(logit_indices), logits.size(1)
        indices = torch.tensor(logit_indices)  # (samples,)
        uniforms = 1 - torch.rand(sample_count, 1, device=self.device, generator=self.generator)  # in (0, 1]
        chunk_size = max(1, MAX_LOGITS_PER_CHUNK // vocabulary_size) if self.device.type == "cpu" else sample_count
        chunks = []
        for index_chunk, uniform_chunk in zip(indices.split(chunk_size), uniforms.split(chunk_size), strict=True):
            unique = index_chunk.unique(return_inverse=True)  # one softmax for a shared row
            unique_indices, inverse_indices = (copy_to_device(tensor, self.device) for tensor in unique)
            scores = logits.index_select(0, unique_indices).float()  # (unique indices, vocabulary)
            probabilities = (scores if self.temperature in (0, 1) else scores / self.temperature).softmax(-1)
            if self.temperature == 0:
                token_ids = scores.argmax(-1)[inverse_indices]
            else:  # inverse transform sampling is many times faster than torch.multinomial
                cumulative = probabilities.cumsum(-1).index_select(0, inverse_indices)  # (samples, vocabulary)
                token_ids = torch.searchsorted(cumulative, uniform_chunk * cumulative[:, -1:])[:, 0]
                token_ids = token_ids.clamp(max=vocabulary_size - 1)  # a row of NaN has no match
            chunks.append(torch.stack([token_ids.float(), probabilities[inverse_indices, token_ids].log()]))
        tokens, logprobs = torch.cat(chunks, dim=1).tolist()  # the only point that waits for a GPU
        if math.isnan(sum(logprobs)):  # one NaN or infinite logit makes its whole row NaN
            raise ConfigurationError(
                "The model's logits are not finite: training has diverged. Lower the learning rate."
            )
        return list(map(int, tokens)), logprobs


def _order_cache_rows(rows: list[CacheRow]) -> list[CacheRow]:
    """Return `rows` in an order in which as many as possible keep their index, since those need no copy."""
    unmoved_rows = {row.source_index: row for row in rows if row.source_index < len(rows)}
    moved_rows = (row for row in rows if unmoved_rows.get(row.source_index) is not row)
    return [unmoved_rows.get(index) or next(moved_rows) for index in range(len(rows))]


def _build_suffix_mask(lengths: list[int], width: int) -> torch.Tensor:
    """Return a mask of shape (rows, width) that is True in the last `lengths[row]` columns of each row."""
    return torch.arange(width) >= width - torch.tensor(lengths)[:, None]
